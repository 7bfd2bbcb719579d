"""`cmake --install` gives a package, static or shared, that other projects can build against."""

import platform
import re
import shutil
import sys

import pytest
from cmake_projects import EXAMPLES, ROOT, build, clone_in, export_step, run
from doc_commands import run_in_shell, shares_of
from doc_pages import assert_prints
from lm_families import write_family
from printed import numbers_after

import plait.core as mx
from plait import lm


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("projects")


@pytest.fixture(scope="module", params=["static", "shared"])
def kind(request):
    return request.param


@pytest.fixture(scope="module")
def prefix(kind, scratch):
    """The package, moved from where it was installed."""
    run("cmake", "--install", ROOT / "build/main", "--component", kind, "--prefix", scratch / kind)
    moved = (scratch / kind).rename(scratch / "another prefix")
    yield moved
    shutil.rmtree(moved)


@pytest.fixture
def program_of(kind, prefix, scratch):
    def built(project):
        program = build(project, scratch, f"-DCMAKE_PREFIX_PATH={prefix}")
        assert (b"libplait." in program.read_bytes()) == (kind == "shared")
        return program

    return built


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("step")
    return folder, export_step(sys.executable, folder)


def test_a_mixture_of_experts_learns_in_cpp_alone(program_of):
    output = run(program_of(EXAMPLES / "train_moe"), env={})
    errors = numbers_after("error", output)
    assert errors[-1] < errors[0] / 4
    assert numbers_after("traces:", output) == [1]


def test_the_imported_step_gives_the_losses_of_python(program_of, exported):
    folder, losses = exported
    (folder / "weights.safetensors").unlink(missing_ok=True)
    output = run(program_of(EXAMPLES / "continue_training"), folder)
    assert numbers_after("loss", output) == pytest.approx(losses, abs=2e-6)

    before, after = (mx.load(folder / f"{name}.safetensors") for name in ("state", "weights"))
    assert after
    assert not any(mx.array_equal(after[name], before[f"model.{name}"]) for name in after)


@pytest.mark.parametrize("family", ["gpt_oss", "qwen3_next"])
def test_exported_steps_generate_with_no_python(program_of, tmp_path, family):
    mx.random.seed(0)
    model, tokenizer = lm.load(write_family(tmp_path / "model", family))
    lm.export_steps(model, tokenizer, tmp_path / "steps", context=256)
    prompt = list(range(10, 110))
    output = run(
        program_of(EXAMPLES / "generate"), tmp_path / "steps", "8", *map(str, prompt), env={}
    )
    for _ in range(8):
        prompt.append(int(model(mx.array([prompt]))[0, -1].argmax()))
    assert list(map(int, output.split())) == prompt[-8:]


if (platform.system(), platform.machine()) == ("Linux", "x86_64"):

    @pytest.mark.skipif(not shutil.which("qemu-x86_64"), reason="needs qemu-user")
    @pytest.mark.parametrize("processor", ["qemu64", "Haswell"], ids=["no AVX", "no AVX-512"])
    def test_the_library_runs_on_older_processors(program_of, exported, processor):
        folder, losses = exported
        program = program_of(EXAMPLES / "continue_training")
        output = run("qemu-x86_64", "-cpu", processor, program, folder)
        assert numbers_after("loss", output) == pytest.approx(losses, rel=1e-3)


def test_the_commands_in_the_manual_give_a_package_that_the_example_finds(tmp_path):
    """To save minutes, the library that is built and installed is the one in build/main."""
    ((place, commands),) = shares_of(__file__).items()
    script = "\n".join(commands)
    script = re.sub(r"(--build|--install) build/library", rf'\1 "{ROOT}/build/main"', script)
    # With a Python that has the wheel of nlohmann/json, CMake does not download it.
    script = script.replace("cmake -S . ", f'cmake -S . -DPython_EXECUTABLE="{sys.executable}" ')
    clone = clone_in(tmp_path)
    assert_prints(place, run_in_shell([script], clone, HOME=str(tmp_path)))
    assert f"Plait_DIR:PATH={tmp_path}/plait/" in (clone / "build/app/CMakeCache.txt").read_text()


def test_exceptions_cross_the_boundary(program_of):
    run(program_of(ROOT / "tests/install/app"))


def test_the_shared_library_exports_only_public_symbols():
    (library,) = (path for path in ROOT.glob("build/main/libplait.*") if path.is_symlink())
    run(sys.executable, ROOT / "tools/check_exports.py", library)


def test_the_extension_exports_only_its_init_function():
    scope = "--extern-only" if sys.platform == "darwin" else "--dynamic"
    lines = run("nm", scope, "--defined-only", mx.__file__).splitlines()
    assert [line.split()[-1].lstrip("_") for line in lines] == ["PyInit_core"]
