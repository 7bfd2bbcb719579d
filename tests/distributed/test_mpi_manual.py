"""The manual's `mpiexec` commands work, with every rank on this machine."""

import re
import shlex

import pytest
from doc_commands import furnish, run_in_shell, shares_of
from doc_pages import assert_prints
from mpi_jobs import INSTALLED, OPTIONS, SETTINGS

SHARES = shares_of(__file__)
LAUNCHER = shlex.join([str(INSTALLED / "mpich/bin/mpiexec"), *OPTIONS["mpich"]])


@pytest.mark.parametrize("place", SHARES)
def test_the_commands_train_on_several_processes(place, tmp_path):
    on_loopback = [re.sub(r" -hosts \S+", "", command) for command in SHARES[place]]
    commands = [re.sub("^mpiexec", lambda _: LAUNCHER, command) for command in on_loopback]
    output = run_in_shell(commands, furnish(tmp_path), **SETTINGS["mpich"])
    jobs = sum(command.startswith(LAUNCHER) for command in commands)
    assert output.count("share each batch") == jobs
    assert_prints(place, output)
