"""The memory maps by which plait.lm reads a model's weights, and what they say of their files."""

import os
import shutil
import signal
import subprocess
import sys

import pytest

import plait.core as mx

SIZE = 1 << 18


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "a.safetensors"
    mx.save_safetensors(path, {"w": mx.ones(SIZE)})
    # The file system's clock may not tick between this write and the next.
    os.utime(path, (0, 0))
    return path


def test_mapped_arrays_take_no_memory_and_outlive_the_object(path):
    before = mx.get_active_memory()
    weights = mx._MappedSafetensors(path).arrays()["w"]
    mx.eval(weights)
    assert mx.get_active_memory() <= before
    assert weights.sum().item() == SIZE


@pytest.mark.parametrize(
    "action",
    [
        os.unlink,
        lambda path: path.chmod(0o400),
        lambda path: os.link(path, path.with_name("b")),
        lambda path: mx.save_safetensors(path, {"w": mx.zeros(2)}),
    ],
)
def test_what_leaves_the_bytes_alone_is_no_change(path, action):
    file = mx._MappedSafetensors(path)
    action(path)
    assert (file.arrays()["w"].sum().item(), file.has_changed()) == (SIZE, False)


def test_a_copy_over_the_file_is_a_change_under_any_name(path):
    file, other = mx._MappedSafetensors(path), path.with_stem("b")
    mx.save_safetensors(other, {"w": mx.zeros(SIZE)})
    shutil.copy(other, path.rename(path.with_stem("moved")))
    assert (file.path, file.has_changed()) == (str(path), True)


def test_reading_a_file_that_was_cut_short_is_a_change_and_no_crash(path, run_python):
    """It is still a change once the size and the time are as they were."""
    process = run_python(f"""
        import os, plait.core as mx
        path = {str(path)!r}
        file, size = mx._MappedSafetensors(path), os.path.getsize(path)
        weights = file.arrays()["w"]
        os.truncate(path, 0)
        mx.eval(weights.sum())
        os.truncate(path, size)
        os.utime(path, (0, 0))
        print(file.has_changed())
    """)
    assert process.stdout == "True\n"


def test_more_files_can_be_mapped_than_can_be_open(path, run_python):
    process = run_python(f"""
        import os, resource, plait.core as mx
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
        files = [mx._MappedSafetensors({str(path)!r}) for _ in range(200)]
        print(sum(file.has_changed() for file in files))
        os.truncate({str(path)!r}, 0)
        print(sum(file.has_changed() for file in files))
    """)
    assert process.stdout.split() == ["0", "200"]


def test_a_bus_error_elsewhere_still_ends_the_process(path):
    program = f"""if True:
        import mmap, resource, plait.core as mx
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        file = mx._MappedSafetensors({str(path)!r})
        with open({str(path)!r}, "r+b") as other:
            memory = mmap.mmap(other.fileno(), 0)
            other.truncate(0)
            memory[-1]
    """
    process = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=60)
    assert process.returncode == -signal.SIGBUS or b"AddressSanitizer: BUS" in process.stderr
