"""What every format does alike with the file system: odd files, failed writes and replacement."""

import os
import shutil
import threading

import pytest

import plait.core as mx


@pytest.fixture(params=["npy", "npz", "safetensors", "plaitfn"])
def path(request, tmp_path):
    return tmp_path / f"a.{request.param}"


def save(path, array):
    {
        ".npy": lambda: mx.save(path, array),
        ".npz": lambda: mx.savez(path, w=array),
        ".safetensors": lambda: mx.save_safetensors(path, {"w": array}),
        ".plaitfn": lambda: mx.export_function(path, lambda: array),
    }[path.suffix]()


def load(path):
    if path.suffix == ".plaitfn":
        return mx.import_function(path)()[0]
    return mx.load(path) if path.suffix == ".npy" else mx.load(path)["w"]


def reading_error(path):
    return ValueError if path.suffix == ".npz" else RuntimeError


def test_a_missing_file_is_named(path):
    with pytest.raises(reading_error(path), match=f"{path.name}.*No such file"):
        load(path)


@pytest.mark.parametrize("make", [os.mkdir, os.mkfifo, lambda path: path.symlink_to(os.devnull)])
def test_only_regular_files_are_read_or_replaced(path, make):
    make(path)
    mode, refusal = path.lstat().st_mode, f"{path.name}.*(a folder|not a regular file)"
    with pytest.raises(reading_error(path), match=refusal):
        load(path)
    with pytest.raises(RuntimeError, match=refusal):
        save(path, mx.ones(1))
    assert [each.lstat().st_mode for each in path.parent.iterdir()] == [mode]


@pytest.mark.parametrize("exists", [True, False])
def test_saving_through_links_keeps_them_and_replaces_their_target(path, exists):
    target = path.parent / "store" / f"target{path.suffix}"
    middle = target.with_name("middle")
    target.parent.mkdir()
    if exists:
        target.write_bytes(b"old")
        target.chmod(0o660)
    middle.symlink_to(target.name)
    path.symlink_to("store/middle")
    save(path, mx.array([7]))
    assert load(target).tolist() == [7]
    assert (os.readlink(path), os.readlink(middle)) == ("store/middle", target.name)
    assert sorted(target.parent.iterdir()) == [middle, target]
    if exists:
        assert target.stat().st_mode & 0o777 == 0o660


def test_a_link_that_leads_to_itself_is_refused(path):
    path.symlink_to(path.name)
    with pytest.raises((OSError, RuntimeError), match="symbolic links"):
        save(path, mx.array([7]))
    assert path.is_symlink()


@pytest.mark.parametrize("evaluated", [True, False])
@pytest.mark.parametrize("dtype", [mx.float32, mx.bool_])
@pytest.mark.parametrize("change", [shutil.copy, lambda _, path: os.truncate(path, 0)])
def test_loaded_arrays_never_depend_on_their_file(path, change, dtype, evaluated):
    other = path.with_stem("other")
    save(path, mx.array([1] * 50_000, dtype))
    save(other, mx.array([0] * 50_000, dtype))
    loaded = load(path)
    doubled = loaded * 2
    if evaluated:
        mx.eval(loaded)
    change(other, path)
    assert (doubled.sum().item(), loaded.sum().item()) == (100_000, 50_000)


def test_an_imported_function_never_depends_on_its_file(tmp_path):
    weights = mx.array(list(range(50_000)))
    mx.export_function(tmp_path / "f", lambda x: x + weights, mx.array(0))
    imported = mx.import_function(tmp_path / "f")
    os.truncate(tmp_path / "f", 0)
    assert imported(mx.array(1))[0].tolist() == list(range(1, 50_001))


def test_arrays_can_be_saved_back_through_an_open_file(tmp_path):
    path = tmp_path / "a.safetensors"
    save(path, mx.arange(50_000))
    arrays = mx.load(path)
    with open(path, "wb") as file:
        mx.save_safetensors(file, arrays)
    assert load(path).tolist() == list(range(50_000))


def test_a_file_that_is_being_rewritten_gives_its_values_or_an_error(path):
    save(path, mx.ones(500_000) + 0)
    content, stop = path.read_bytes(), threading.Event()

    def rewrite():
        while not stop.wait(0.001):
            path.write_bytes(content)

    writer = threading.Thread(target=rewrite)
    writer.start()
    try:
        for _ in range(50):
            try:
                assert load(path).sum().item() == 500_000
            except (ValueError, RuntimeError) as error:
                assert path.name in str(error)
    finally:
        stop.set()
        writer.join()


def test_a_shorter_file_leaves_the_loaded_arrays_whole(path):
    save(path, mx.arange(100_000))
    old = load(path)
    save(path, old[:2] + 1)
    assert (load(path).tolist(), old.tolist()) == ([1, 2], list(range(100_000)))


def test_a_write_that_runs_out_of_room_leaves_the_old_file_and_nothing_else(path, run_python):
    """Room runs out in the header, in the elements, and at the very last byte."""
    save(path, mx.array([1.0] * 1000))
    old = path.read_bytes()
    process = run_python(f"""
        import pathlib, resource, runpy, plait.core as mx
        save = runpy.run_path({__file__!r})["save"]
        for room in 1, 1000, {len(old) - 1}:
            resource.setrlimit(resource.RLIMIT_FSIZE, (room, {len(old)}))
            try:
                save(pathlib.Path({str(path)!r}), mx.array([2.0] * 1000))
            except (OSError, RuntimeError) as error:
                print(error)
    """)
    assert process.stdout.count("File too large") == 3
    assert process.stdout.count(str(path)) == 3
    assert path.read_bytes() == old
    assert list(path.parent.iterdir()) == [path]
