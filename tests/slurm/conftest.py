"""A Slurm cluster of one node, whose daemons and files are all the test's own."""

import os
import re
import socket
import subprocess
from contextlib import ExitStack, contextmanager

import pytest
from program import BUILD, PATIENCE, ROOT, wait_for

CONFIG = """ClusterName=test
SlurmctldHost=localhost
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
SlurmctldLogFile={folder}/slurmctld.log
SlurmdLogFile={folder}/slurmd.log
TmpFS={folder}
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1
SlurmdParameters=config_overrides
NodeName=localhost CPUs=4
PartitionName=all Nodes=localhost Default=YES
"""


def ask(*command):
    words = list(map(str, command))
    done = subprocess.run(words, capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode == 0, done.stderr
    return done.stdout


class Batch:
    """A job that was submitted with the shipped recipe."""

    def __init__(self, tasks, arguments):
        size = "--nodes=1", f"--ntasks-per-node={tasks}", "--cpus-per-task=1"
        recipe = ROOT / "deploy/slurm.sbatch"
        self.id = ask("sbatch", "--parsable", "--output=log", *size, recipe, *arguments).strip()

    def __getitem__(self, name):
        return re.search(rf"\b{name}=(\S+)", ask("scontrol", "show", "job", self.id))[1]

    def await_state(self, *states):
        wait_for(lambda: self["JobState"] in states, 0.2)

    def start_now(self):
        """Slurm holds a requeued job back for two minutes. Within a second of the requeue, the
        node would take the job's new credential for the one that it has revoked."""
        self.await_state("PENDING")
        ask("scontrol", "update", f"job={self.id}", "StartTime=now+2")

    def cancel(self):
        ask("scancel", self.id)

    def requeue(self):
        ask("scontrol", "requeue", self.id)
        self.start_now()


@contextmanager
def daemon(*command):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(list(map(str, command)), **quiet) as process:
        try:
            yield
        finally:
            process.terminate()


@pytest.fixture(scope="session")
def slurm(tmp_path_factory):
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "run it with `make test-slurm`"
    ask("ip", "link", "set", "lo", "up")
    ask("ip", "address", "add", "127.0.0.2/8", "dev", "lo")  # Slurm asks for AI_ADDRCONFIG
    socket.sethostname("localhost")
    folder = tmp_path_factory.mktemp("slurm")
    (folder / "slurm.conf").write_text(CONFIG.format(folder=folder))
    (folder / "munge.key").write_bytes(os.urandom(128))
    files = {"socket": "socket", "key-file": "key", "pid-file": "pid", "seed-file": "seed"}
    munge = [f"--{option}={folder}/munge.{ending}" for option, ending in files.items()]
    with ExitStack() as stack:
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        patch.setenv("SLURM_CONF", str(folder / "slurm.conf"))
        patch.setenv("PATH", str(BUILD), prepend=":")
        stack.enter_context(daemon("/usr/sbin/munged", "--foreground", "--force", *munge))
        wait_for((folder / "munge.socket").exists)
        stack.enter_context(daemon("/usr/sbin/slurmctld", "-D"))
        stack.enter_context(daemon("/usr/sbin/slurmd", "-D"))
        wait_for(lambda: ask("sinfo", "--noheader", "--format=%T").strip() == "idle", 0.2)
        stack.callback(wait_for, lambda: not ask("squeue", "--noheader"), 0.2)
        stack.callback(ask, "scancel", "--partition=all")
        yield Batch
