"""Which launchers make one job of their processes. mpirun speaks PMIx, and so stands in for srun."""

import os
import pty
import subprocess

import pytest

from bench.checkpoints import write_checkpoint
from common import HANG_SECONDS
from hub_user import CONFIG
from splitting import mpirun

RUN = ("--ids", "1,2,3", "-n", "4", "--temperature", "0", "-t", "1")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    write_checkpoint(CONFIG, folder := tmp_path_factory.mktemp("launched"))
    return folder


def without_open_mpis_size(binary, model, *variables):
    return ("-u", "OMPI_COMM_WORLD_SIZE", *variables, binary, "run", model, *RUN)


@pytest.mark.parametrize(
    ("ranks", "variables"),
    [
        (2, ["SLURM_NTASKS=2", "SLURM_PTY_PORT=1"]),  # srun --mpi=pmix, from the shell of salloc
        (2, []),  # another launcher of PMIx
        (1, []),
    ],
)
def test_tasks_under_pmix_are_one_job(telquel, binary, model, ranks, variables):
    result = mpirun("env", *[without_open_mpis_size(binary, model, *variables)] * ranks)
    assert result.stdout == telquel("run", model, *RUN).stdout
    assert ("rank 1" in result.stderr) == (ranks > 1)


def test_a_task_whose_fellows_never_start_gives_up(binary, model):
    task = without_open_mpis_size(binary, model, "SLURM_NTASKS=2", "TELQUEL_RANK_TIMEOUT=2")
    assert "the other ranks did not start" in mpirun("env", task, ("sleep", 100), check=False).stderr


def test_tasks_that_mpi_cannot_join_do_not_each_run_alone(binary, model):
    result = mpirun("env", without_open_mpis_size(binary, model, "SLURM_NTASKS=2"), check=False)
    assert "started 2 ranks, but this MPI library finds no other" in result.stderr


@pytest.mark.parametrize(
    "variables",
    [
        {"SLURM_NTASKS": "4", "SLURM_PROCID": "0"},  # a batch script
        {"SLURM_NTASKS": "4", "SLURM_STEP_NUM_TASKS": "4", "SLURM_PROCID": "2"},  # srun --mpi=none
        {"SLURM_NTASKS": "4", "SLURM_STEP_NUM_TASKS": "1", "PMIX_RANK": "0"},  # a step of one task
        {"SLURM_STEP_NUM_TASKS": "4", "PMIX_RANK": "0", "SLURM_PTY_PORT": "1"},  # the shell of srun --pty
    ],
)
def test_other_processes_under_slurm_run_alone(telquel, binary, model, variables):
    keyboard, terminal = pty.openpty()
    result = subprocess.run(
        [binary, "run", model, *RUN],
        env=os.environ | variables,
        stdin=terminal,
        capture_output=True,
        text=True,
        timeout=HANG_SECONDS,
        check=True,
    )
    os.close(keyboard)
    os.close(terminal)
    assert result.stdout == telquel("run", model, *RUN).stdout
