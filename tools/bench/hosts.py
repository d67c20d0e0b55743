"""Hosts that are network namespaces of this machine, and an mpirun that launches across them."""

import shlex
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

Host = subprocess.Popen[bytes]  # the process that holds its namespaces


def inside(host: Host) -> list[str]:
    """The words that run a command on the host."""
    return ["nsenter", "-t", str(host.pid), "-U", "-n", "--preserve-credentials"]


def start(stack: ExitStack, *command: object) -> Host:
    """Starts a command that prints a line once it is ready, and ends with its input."""
    words = list(map(str, command))
    process = subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    stack.enter_context(process)
    if not process.stdout or not process.stdout.readline():
        raise RuntimeError(f"{shlex.join(words)} has failed")
    return process


@contextmanager
def delayed_hosts(router: Path, count: int, milliseconds: float) -> Iterator[list[Host]]:
    """10.0.0.1 and up, which reach only each other, with this delay each way. `router` is the
    program of delay.c."""
    with ExitStack() as stack:
        hub = inside(start(stack, "unshare", "-rn", router, count, milliseconds))
        hosts = []
        for number in range(1, count + 1):
            holder = start(stack, *hub, "unshare", "-n", "sh", "-c", "echo; exec cat")
            wire = f"wire{number}"
            subprocess.run([*hub, "ip", "link", "set", wire, "netns", str(holder.pid)], check=True)
            script = f"ip addr add 10.0.0.{number}/24 dev {wire}; ip link set {wire} up mtu 65000"
            subprocess.run([*inside(holder), "sh", "-ec", script], check=True)
            hosts.append(holder)
        yield hosts


def mpirun_across(hosts: list[Host], folder: Path) -> list[str]:
    """The words that start a rank on each host, over TCP. The hosts are 10.0.0.1 and up. A script
    in `folder` takes the place of ssh, and gives each host a name of its own."""
    addresses = [f"10.0.0.{number}" for number in range(1, len(hosts) + 1)]
    lines = ["#!/bin/sh", "address=$1", "shift", "case $address in"]
    for number, (address, host) in enumerate(zip(addresses, hosts, strict=True), 1):
        subprocess.run([*inside(host), "ip", "link", "set", "lo", "up"], check=True)
        shell = f'unshare -u sh -c "hostname host{number}; $*"'
        lines.append(f"{address}) exec nsenter -t {host.pid} -n {shell};;")
    agent = (folder / "enter-host").resolve()
    agent.write_text("\n".join([*lines, "esac", ""]))
    agent.chmod(0o755)
    parameters = {
        "plm_rsh_agent": str(agent),
        "plm_rsh_no_tree_spawn": "1",
        "orte_leave_session_attached": "1",  # so that its daemons stay mpirun's children
        "pml": "ob1",
        "btl": "self,tcp",
        "rtc": "^hwloc",  # which would map the same shared memory for each of the hosts
    }
    options = [word for pair in parameters.items() for word in ("--mca", *pair)]
    placement = ["--bind-to", "none", "--host", ",".join(addresses)]
    return [*inside(hosts[0]), "mpirun", "--allow-run-as-root", *options, *placement]
