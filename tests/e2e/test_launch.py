"""How the processes of a job find each other, and what they say when they cannot."""

import os
import re
import signal
import socket
import subprocess
import time
from pathlib import Path

import pytest
from launchers import (
    HOST,
    finish,
    free_endpoints,
    inside,
    mpirun,
    needs_mpi,
    roles,
    team,
    two_machines,
)
from program import PATIENCE, Running, checkpoints, clicks, job, summary, train, wait_for, write

pytestmark = pytest.mark.distributed

SHORT = job("data.train=synth:99")
ENDLESS = job("data.train=synth:1G,ids=99", "train.save_every=20", "dist.timeout=1s")


def test_trainers_may_start_first_and_a_server_says_when_it_is_ready():
    server, *trainers = roles(1, 2)
    with team(SHORT, trainers) as waiting:
        time.sleep(0.3)
        assert not Path("ready").exists()
        finish([*SHORT, "dist.ready_file=ready"], [server])
        for trainer in waiting:
            trainer.ends(0)
    assert Path("ready").exists() and summary()["examples"] == 99


def test_paddles_environment_variables_assign_the_roles():
    endpoints = free_endpoints(2)
    shared = {"PADDLE_PSERVERS_IP_PORT_LIST": ",".join(endpoints), "PADDLE_TRAINERS_NUM": "2"}
    servers = [
        {"TRAINING_ROLE": "PSERVER", "POD_IP": HOST, "PADDLE_PORT": own.split(":")[1]}
        for own in endpoints
    ]
    trainers = [{"TRAINING_ROLE": "TRAINER", "PADDLE_TRAINER_ID": number} for number in "01"]
    logs = finish(SHORT, [[]] * 4, [{**shared, **own} for own in servers + trainers])
    assert "2 trainers and 2 servers" in logs[2]


@pytest.mark.parametrize(
    "variables",
    [
        {"WORLD_SIZE": "8", "RANK": "0"},
        {"SLURM_NTASKS": "8"},
        {"SLURM_NTASKS": "8", "SLURM_JOB_ID": "5", "SLURM_PROCID": "3"},
        {"SLURM_STEP_NUM_TASKS": "8", "SLURM_JOB_ID": "5", "SLURM_PROCID": "0"},
    ],
)
def test_one_of_several_processes_that_nothing_connects_stops(variables):
    for flags in [], ["--trainers", 2]:
        log = finish(SHORT, [flags], [variables], status=2)[0]
        assert f"{next(iter(variables))} is 8, but MPI does not connect" in log
    assert not Path("out").exists()
    finish([*SHORT, "dist.backend=local"], [[]], [variables])


@needs_mpi
def test_an_mpi_that_starts_each_process_alone_is_refused():
    log = finish([*SHORT, "dist.backend=mpi"], [[]], [{"WORLD_SIZE": "2"}], status=2)[0]
    assert "WORLD_SIZE is 2" in log


def test_a_batch_script_without_srun_trains_alone_and_says_so():
    allocation = {"SLURM_NTASKS": "8", "SLURM_JOB_ID": "5", "SLURM_PROCID": "0"}
    assert "only this one is running" in train("data.train=synth:99", env=allocation).stderr
    step = allocation | {"SLURM_STEP_NUM_TASKS": "1"}
    assert "Slurm" not in train("data.train=synth:99", "--fresh", env=step).stderr


def test_a_different_config_fails_at_the_handshake():
    server, trainer = roles(1, 1)
    for log in finish(SHORT, [server, [*trainer, "train.learning_rate=0.5"]], status=2):
        assert "do not agree on train.learning_rate" in log
    assert not checkpoints()


def test_a_different_order_of_endpoints_fails_at_the_handshake():
    endpoints = free_endpoints(2)
    flags = [*roles(2, 1, endpoints)[:2], roles(2, 1, endpoints[::-1])[2]]
    with team([*SHORT, "dist.connect_timeout=5s"], flags) as members:
        # A process that connects late sees only that the others have exited.
        assert all(member.process.wait(PATIENCE) in (1, 2) for member in members)
        assert any("the endpoints and their order" in member.log for member in members)


def test_a_port_out_of_range_is_refused():
    (endpoint,) = free_endpoints(1)
    host, port = endpoint.split(":")
    server, _ = roles(1, 1, [f"{host}:{int(port) + 65536}"])
    assert "1 to 65535" in finish([*SHORT, "dist.connect_timeout=1s"], [server], status=2)[0]


def test_the_output_folder_must_be_shared():
    first, second = roles(0, 2)
    logs = finish(SHORT, [first, [*second, "job.output=elsewhere"]], status=2)
    assert all("the same job.output" in log for log in logs)


def test_a_process_that_never_connects_is_named():
    (log,) = finish([*SHORT, "dist.connect_timeout=0.3s"], roles(1, 1)[:1], status=1)
    assert "trainer 0 did not join" in log


def test_a_silent_process_is_named_in_time_and_the_job_resumes():
    with team(ENDLESS, roles(1, 2)) as (server, leader, other):
        leader.until(checkpoints)
        other.process.send_signal(signal.SIGSTOP)
        start = time.monotonic()
        for member in server, leader:
            member.ends(1)
            assert "trainer 1 has been silent" in member.log
        assert time.monotonic() - start < 10
    last = checkpoints()[-1]
    finish([*ENDLESS, f"train.max_steps={last + 5}"], roles(1, 2))
    assert summary()["examples"] == (last + 5) * 32


def test_a_live_process_that_misses_a_barrier_is_named():
    write("log", clicks(3000))
    stalling = job("data.train=pipe:cat log; $THEN", "data.shard=rows", "dist.barrier_timeout=2s")
    variables = [{"THEN": "cat log"}, {"THEN": "cat log"}, {"THEN": "sleep 600"}]
    for log in finish(stalling, roles(0, 3), variables, status=1):
        assert re.search(r"trainer 2 \S+ has not arrived within dist.barrier_timeout", log), log


@pytest.mark.tsan
def test_a_signal_to_any_process_saves_and_stops_all():
    with team([*ENDLESS, "train.save_every=1h"], roles(1, 2)) as (server, leader, other):
        leader.says("training")
        time.sleep(0.1)
        server.stop()
        leader.says("which is saved")
        for member in leader, other:  # a scheduler does not restart a process that exits with 0
            member.ends(128 + signal.SIGTERM)
    assert len(checkpoints()) == 1


def test_no_local_rank_outlives_the_first():
    with Running(*ENDLESS, "--trainers", 3) as leader:
        leader.until(checkpoints)
        pid = leader.process.pid
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()

    def is_dead(child):
        try:
            return Path(f"/proc/{child}/stat").read_text().split()[2] == "Z"
        except OSError:
            return True

    assert len(children) == 2 and wait_for(lambda: all(map(is_dead, children)))


def test_a_client_without_the_key_is_kept_out():
    server, trainer = roles(1, 1)
    right, wrong = (f"dist.key_file={write(name, os.urandom(32))}" for name in ("right", "wrong"))
    with team([*SHORT, right], [server]) as (listening,):
        for key in wrong, "dist.key_file=":
            finish([*SHORT, key, "dist.connect_timeout=2s"], [trainer], status=1)
        finish([*SHORT, right], [trainer])
        listening.ends(0)
    assert "32 bytes" in finish([*SHORT, f"dist.key_file={write('k', 'x')}"], [server], status=2)[0]


def test_malformed_messages_on_a_servers_port_do_not_end_the_job():
    (endpoint,) = free_endpoints(1)
    server, trainer = roles(1, 1, [endpoint])
    greeting = b"\xff" + bytes(8) + b"\x7f\x03\x00NULL" + bytes(48)
    ready = b"\x04\x1c\x05READY\x0bSocket-Type\0\0\0\x06DEALER"
    with team([*SHORT, "dist.ready_file=ready"], [server]) as (listening,):
        listening.until(Path("ready").exists)
        for noise in b"\x00\x03abc", b"\x02" + (1 << 40).to_bytes(8, "big"):
            with socket.create_connection((HOST, int(endpoint.split(":")[1]))) as client:
                for words in greeting, ready, noise:
                    client.sendall(words)
                    time.sleep(0.05)
                listening.says("ignoring messages")
        finish(SHORT, [trainer])
        listening.ends(0)


@needs_mpi
@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="there is one core")
def test_binding_to_one_core_is_warned_of():
    assert "--bind-to none" in mpirun(2, SHORT, binding="hwthread")
    assert "--bind-to none" not in mpirun(2, [*SHORT, "--fresh"])


def test_across_namespaces_a_key_is_needed_and_a_partition_times_out():
    server, trainer = roles(1, 1, ["10.0.0.1:6000"])
    key = f"dist.key_file={write('key', os.urandom(32))}"
    with two_machines() as hosts:
        here, there = map(inside, hosts)
        with Running(*ENDLESS, *server, launcher=here) as refused:
            refused.ends(2)
            assert "dist.key_file" in refused.log
        for trust in "dist.insecure=true", key:
            before = checkpoints()[-1:]
            subprocess.run([*here, "ip", "link", "set", "wire", "up"], check=True)
            with (
                Running(*ENDLESS, *server, trust, launcher=here) as serving,
                Running(*ENDLESS, *trainer, trust, launcher=there) as training,
            ):
                training.until(lambda before=before: checkpoints()[-1:] > before)
                subprocess.run([*here, "ip", "link", "set", "wire", "down"], check=True)
                for member in serving, training:
                    member.ends(1)
                assert "trainer 0 has been silent" in serving.log
                assert "server 0 (10.0.0.1:6000) has been silent" in training.log
