"""deploy/slurm.sbatch, on Slurm."""

import os
import re
import signal
import subprocess
from pathlib import Path

from program import PATIENCE, checkpoints, job, outcome, summary, wait_for, write

LONG = "data.train=synth:320000,ids=999", "job.threads=1", "train.log_every=500"


def logged(pattern):
    return re.findall(pattern, Path("log").read_text()) if Path("log").exists() else []


def test_a_requeued_job_saves_resumes_and_ends_with_the_bits_of_an_unbroken_one(slurm):
    batch = slurm(2, job(*LONG))
    wait_for(lambda: logged(r"step 500\b"))
    assert not checkpoints()
    batch.requeue()
    (saved,) = logged(r"stopped at step (\d+), which is saved")
    batch.await_state("COMPLETED", "FAILED")
    assert (batch["JobState"], batch["Restarts"]) == ("COMPLETED", "1"), Path("log").read_text()
    assert len(logged("2 trainers and 0 servers over MPI")) == 2
    assert logged(rf"resuming .*\b(?:step_)?{saved}\b")
    slurm(2, job(*LONG, output="unbroken")).await_state("COMPLETED", "FAILED")
    assert outcome() == outcome("unbroken")


def test_a_save_that_takes_seconds_is_not_cut_short_by_a_requeue(slurm, monkeypatch):
    slow_saver = "#!/bin/sh\ntrap 'sleep 5; echo saved; exit 143' TERM\necho started\nsleep 60\n"
    write("bin/pipeline", slow_saver).chmod(0o755)
    monkeypatch.setenv("PATH", str(Path("bin").resolve()), prepend=":")
    batch = slurm(1, [])
    wait_for(lambda: logged("started"))
    batch.requeue()
    assert logged("saved"), Path("log").read_text()
    batch.cancel()


def test_a_killed_rank_fails_the_job_and_a_requeue_resumes_it(slurm):
    batch = slurm(3, job(*LONG, "train.save_every=500"))
    wait_for(checkpoints)
    os.kill(int(Path("out/.lock").read_text().split()[0]), signal.SIGKILL)
    batch.await_state("FAILED")
    batch.requeue()
    batch.await_state("COMPLETED", "FAILED")
    assert batch["JobState"] == "COMPLETED", Path("log").read_text()
    assert logged("resuming") and summary()["examples"] == 320000


def test_tasks_that_srun_starts_without_pmix_stop(slurm):
    command = ["srun", "--ntasks=2", "--mpi=none", "pipeline", *map(str, job(*LONG))]
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode == 2 and done.stderr.count("srun --mpi=pmix") == 2
    assert not Path("out").exists()
