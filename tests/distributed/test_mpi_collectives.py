"""One job for each implementation and size runs all the checks, which are reported one by one."""

import os
import subprocess
import sys

import pytest
from mpi_jobs import HERE, IMPLEMENTATIONS, launch
from rank_checks import CHECKS

JOBS = [(implementation, ranks) for implementation in IMPLEMENTATIONS for ranks in (2, 4)]


@pytest.fixture(scope="module")
def threads_alone():
    program = "import plait.core as mx; print(mx.cpu_info()['threads'])"
    settings = os.environ | {"PLAIT_NUM_THREADS": ""}
    return subprocess.check_output([sys.executable, "-c", program], env=settings, text=True).strip()


@pytest.fixture(scope="module", params=JOBS, ids=lambda job: f"{job[0]}-{job[1]}")
def job(request, tmp_path_factory, threads_alone):
    folder = tmp_path_factory.mktemp("passed")
    # Arrays are cut into messages at this size just as they are at 1 GiB, and within elements.
    settings = {"PLAIT_MPI_MESSAGE_BYTES": "1001", "THREADS_ALONE": threads_alone}
    return (
        launch(*request.param, HERE / "rank_checks.py", folder, **settings),
        folder,
        request.param,
    )


@pytest.mark.parametrize("check", CHECKS)
def test_every_rank_passes(job, check):
    process, folder, (_, ranks) = job
    assert len(list(folder.glob(f"{check}.*"))) == ranks, process.stderr


def test_the_job_ends_well(job):
    assert job[0].returncode == 0, job[0].stderr


STRAY_COLLECTIVE = """
import pytest
import plait.core as mx
from plait.core import distributed

group, kept, constant = distributed.init(), [], mx.array(100.0)

@mx.checkpoint
def squared(x):
    kept.append(distributed.all_sum(constant))
    return x * x

mx.eval(mx.grad(squared)(mx.array(1.0)), distributed.all_sum(mx.array(0.0)))
if group.rank() == 0:
    with pytest.raises(mx.TraceError):
        mx.async_eval(kept[0])
assert distributed.all_sum(mx.array(1.0)).item() == 2
"""


def test_async_eval_refuses_a_collective_that_has_no_place_in_the_order():
    process = launch("mpich", 2, "-c", STRAY_COLLECTIVE, PLAIT_NUM_THREADS="2")
    assert process.returncode == 0, process.stderr
