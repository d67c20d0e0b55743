"""Starts the processes of one job, in each of the ways that a user can."""

import os
import shutil
import socket
import subprocess
from contextlib import ExitStack, contextmanager

import pytest
from program import BUILD, PATIENCE, PIPELINE, Running

from tools.bench.hosts import inside

MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--mca", "btl", "self,vader"]
# A process keeps reconnecting to a peer that has died, so each pytest worker has its own address.
HOST = f"127.0.0.{1 + int(os.environ.get('PYTEST_XDIST_WORKER', 'gw0')[2:])}"
needs_mpi = pytest.mark.skipif(
    not shutil.which("mpirun") or not (BUILD / "pipeline-mpi.so").exists(), reason="there is no MPI"
)


def mpirun(ranks, arguments, status=0, binding="none"):
    command = [*MPIRUN, "--bind-to", binding, "-n", ranks, PIPELINE, *arguments]
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode == status, done.stderr
    return done.stderr


def free_endpoints(count):
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.socket()) for _ in range(count)]
        for each in sockets:
            each.bind((HOST, 0))
        return [f"{HOST}:{each.getsockname()[1]}" for each in sockets]


def roles(servers, trainers, endpoints=None):
    """The flags of each process, servers first. With no servers the trainers are a collective."""
    endpoints = endpoints or free_endpoints(servers or trainers)
    listed = ["--endpoints", ",".join(endpoints)]
    if not servers:
        return [[*listed, "--trainer_id", number] for number in range(trainers)]
    listed += ["--trainers", trainers]
    return [
        *([*listed, "--role", "pserver", "--current_endpoint", own] for own in endpoints),
        *([*listed, "--role", "trainer", "--trainer_id", number] for number in range(trainers)),
    ]


@contextmanager
def team(arguments, flags, variables=None):
    """Starts one process for each list of flags, and yields a Running for each."""
    variables = variables or [{}] * len(flags)
    with ExitStack() as stack:
        yield [
            stack.enter_context(Running(*arguments, *own, env={**os.environ, **more}))
            for own, more in zip(flags, variables, strict=True)
        ]


def finish(arguments, flags, variables=None, status=0):
    """Runs one process for each list of flags until all have exited, and returns their logs."""
    with team(arguments, flags, variables) as members:
        for member in members:
            member.ends(status)
        return [member.log for member in members]


def hold_namespaces(stack, *command):
    """Runs an `unshare` command, whose namespaces last until the stack closes."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    holder = subprocess.Popen([*command, "sh", "-c", "echo; exec cat"], **pipes)
    if not stack.enter_context(holder).stdout.readline():
        pytest.skip("network namespaces are not allowed")
    return holder


@contextmanager
def two_machines():
    """Two new network namespaces, joined only to each other, as 10.0.0.1 and 10.0.0.2."""
    with ExitStack() as stack:
        first = hold_namespaces(stack, "unshare", "-rn")
        second = hold_namespaces(stack, *inside(first), "unshare", "-n")
        link = f"ip link add name wire type veth peer name wire netns {second.pid}"
        if subprocess.run([*inside(first), *link.split()]).returncode:
            pytest.skip("there are no virtual links")
        for number, holder in enumerate([first, second], 1):
            script = f"ip addr add 10.0.0.{number}/24 dev wire && ip link set wire up"
            subprocess.run([*inside(holder), "sh", "-c", script], check=True)
        yield [first, second]
