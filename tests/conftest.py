"""What all the Python tests share."""

import os
import re
import subprocess
import sys
import textwrap

import pytest
from hypothesis import settings

import plait.core as mx

# Each thread has its own scratch memory, and the tests' bounds on memory are those for two.
os.environ.setdefault("PLAIT_NUM_THREADS", "2")

# The same examples on every run, and no failure because a busy machine was slow.
settings.register_profile("plait", derandomize=True, deadline=None)
settings.load_profile("plait")

# Where the GPU was asked for and is absent, its tests fail. They are never skipped.
if not mx.metal.is_available() and os.environ.get("PLAIT_DEVICE") != "gpu":
    collect_ignore = ["gpu"]


def pytest_addoption(parser):
    parser.addoption("--family", help="run only the tests of this row of lm_families.FAMILIES")


def pytest_configure(config):
    config.addinivalue_line("markers", "no_real_gpu: needs a GPU that is absent or emulated")


def is_of_family(item, family):
    values = item.callspec.params.values() if hasattr(item, "callspec") else ()
    return any(re.fullmatch(rf"{family}(-.+)?", x) for x in values if isinstance(x, str))


def pytest_collection_modifyitems(config, items):
    has_real_gpu = sys.platform == "darwin" and mx.metal.is_available()
    family = config.getoption("--family")

    def is_wanted(item):
        if has_real_gpu and item.get_closest_marker("no_real_gpu"):
            return False
        return family is None or is_of_family(item, family)

    config.hook.pytest_deselected(items=[item for item in items if not is_wanted(item)])
    items[:] = filter(is_wanted, items)


@pytest.fixture(autouse=True)
def seeded_global_key():
    """No test depends on the random numbers that another one drew."""
    mx.random.seed(0)


@pytest.fixture
def on_cpu():
    """Makes the CPU the default device, whatever PLAIT_DEVICE says. Only it has float64."""
    with mx.stream(mx.cpu):
        yield


@pytest.fixture
def run_python():
    """Runs a program in a new interpreter, which must succeed, and gives the finished process."""

    def run(program, *options):
        command = [sys.executable, *options, "-c", textwrap.dedent(program)]
        process = subprocess.run(command, capture_output=True, text=True, timeout=300)
        assert process.returncode == 0, process.stderr
        return process

    return run
