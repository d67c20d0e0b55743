"""A collective step: its calls, the keys that it sends ahead, bf16, and its failures under MPI."""

import json
import os
import random
import re
import signal
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
from cases import slow_cases
from counting_model import numbered, times_trained
from emulation import EMULATOR, ON_CUDA, mutant_of, needs_emulator
from launchers import MPIRUN, mpirun, needs_mpi, two_machines
from program import (
    BUILD,
    PATIENCE,
    ROOT,
    Running,
    checkpoints,
    clicks,
    job,
    outcome,
    run,
    summary,
    train,
    wait_for,
    weights,
    write,
)
from texts import events, text_job
from web import metrics_of, url_in

from tools.bench.hosts import inside, mpirun_across
from tools.gpu.agreement import change_error

pytestmark = pytest.mark.distributed

ENDLESS = job("data.train=synth:1G,ids=99", "train.save_every=20", "job.threads=1")
STEPS = 200
COUNTED = {
    "clicks": job("data.train=synth:1M,ids=99", "job.threads=1"),
    "texts": text_job("classify", "data.train=synth:10000", "job.threads=1"),
}


def under_mpi(ranks, *options):
    return [*MPIRUN, "--bind-to", "none", *options, "-n", str(ranks)]


@needs_mpi
@pytest.mark.parametrize(
    ("kind", "ranks"),
    slow_cases([("clicks", 2), ("clicks", 5), ("texts", 3)], quick=["clicks-2"]),
)
def test_a_step_makes_at_most_four_calls_and_they_are_mpis_own(kind, ranks):
    """A preloaded library counts the calls. Heartbeats and the readings of the metrics go by the
    clock, at most 5 and 4 times a second, so they are allowed for by the time that has passed."""
    launcher = under_mpi(ranks, "-x", f"LD_PRELOAD={BUILD / 'mpi-calls.so'}")
    start = time.monotonic()
    with Running(*COUNTED[kind], f"train.max_steps={STEPS}", launcher=launcher) as running:
        running.ends(0)
    seconds = time.monotonic() - start
    reported = summary()["dist"]
    all_to_alls = 3 if kind == "clicks" else 1
    for rank in range(ranks):
        calls = json.loads(Path(f"mpi-calls-{rank}.json").read_text())
        assert calls["all_reduces"] == round(reported["dense_buckets_per_step"] * STEPS) >= STEPS
        assert all_to_alls <= calls["all_to_alls"] / STEPS < all_to_alls + 0.2
        assert calls["broadcasts"] == 2
        assert calls["sends"] / (ranks - 1) < 0.2 * STEPS + 15 * seconds
    by_the_clock = 16 * summary()["seconds"] / STEPS
    assert all_to_alls <= reported["collective_calls_per_step"] < all_to_alls + 0.3 + by_the_clock


def test_the_count_includes_orders_and_replies():
    """A log line after each step adds the order to report, its replies, and the order to go on."""
    settings = "data.train=synth:1G,ids=99", "train.log_every=1", "job.metrics_listen=127.0.0.1:0"
    with Running(*job(*settings, "--trainers", 2)) as leader:
        url = url_in(leader)
        leader.until(lambda: metrics_of(url).get("pipeline_steps_total", 0) > 20, 0.05)
        metrics = metrics_of(url)
        leader.stop()
    steps = metrics["pipeline_steps_total"]
    assert metrics["pipeline_dense_buckets_total"] == steps
    assert metrics["pipeline_collective_calls_total"] >= (3 + 3) * steps
    assert summary()["dist"]["collective_calls_per_step"] >= 3 + 3


@pytest.mark.parametrize("shard", ["rows", "splits"])
def test_what_is_due_at_a_step_is_done_at_that_step(shard):
    every = "train.log_every=7", "train.eval_every=11", "train.save_every=13", "train.keep_last=9"
    data = "data.train=synth:1M,ids=99", "data.dev=synth:40,seed=2", f"data.shard={shard}"
    train(*every, *data, "train.max_steps=41", "--trainers", 2)
    assert checkpoints() == [13, 26, 39, 41]
    assert [event["step"] for event in events("dev")] == [11, 22, 33, 41]
    assert [event["step"] for event in events("train")] == [7, 14, 21, 28, 35, 41]


@pytest.mark.parametrize("backend", slow_cases(["zmq", "ps"], ["zmq"]))
@pytest.mark.no_asan
def test_a_step_waits_for_a_trainer_that_reads_its_split_slowly(backend):
    """Blank lines delay one trainer's first batch, and then its first batch after the resume."""
    rows, pause = clicks(160).splitlines(keepends=True), "\n" * 1_000_000
    write("logs/a.tsv", clicks(160, "--seed", 2))
    write("logs/b.tsv", "".join(rows))
    settings = ["data.train=logs", "data.shard=splits", "train.batch_size=32", "job.threads=1"]
    settings += ["dist.trainers=2", f"dist.backend={backend}"]
    train(*settings, output="quick")
    write("logs/b.tsv", "".join([*rows[:8], pause, *rows[8:56], pause, *rows[56:]]))
    train(*settings, "train.max_steps=3")
    train(*settings)
    assert summary()["steps"] == summary("quick")["steps"] == 10
    assert weights() == weights("quick")


@needs_mpi
def test_keys_that_were_sent_ahead_leave_no_trace_in_a_checkpoint():
    """Admission counts each sight of a key, so a batch that was looked up twice would show."""
    settings = "data.train=synth:1280,ids=999", "table.admit_after=2", "table.evict_after=9"
    settings += "table.max_memory=16M", "job.threads=1"
    train(*settings, "train.max_steps=17", output="one")
    mpirun(3, job(*settings, output="whole"))
    mpirun(3, job(*settings, "train.max_steps=17"))
    assert summary()["ids"] == summary("one")["ids"]
    mpirun(3, job(*settings, "train.save_every=4", "data.dev=synth:9", "train.eval_every=3"))
    assert outcome() == outcome("whole")


@pytest.mark.parametrize("launcher", ["zmq", pytest.param("mpi", marks=needs_mpi)])
def test_batches_whose_keys_outgrow_the_last_ones_match_one_process(launcher):
    """The lists' lengths jump between batches, so the exchange often needs its second call."""
    chance, lines = random.Random(1), ["click,tags"]
    for batch in range(30):
        length = chance.choice([0, 1, 3, 4 * batch])
        for _ in range(32):
            tags = "|".join(str(chance.randrange(5000)) for _ in range(length))
            lines.append(f"{chance.randrange(2)},{tags}")
    write("log.csv", "\n".join(lines) + "\n")
    fields = "[job]\ntask = ctr\n[fields]\nclick = label\ntags = categories |\n"
    config, settings = write("job.conf", fields), ["data.train=log.csv", "model.type=fm"]
    train(*settings, "train.learning_rate=0", config=config, output="start")
    train(*settings, config=config, output="one")
    if launcher == "mpi":
        mpirun(3, job(*settings, config=config))
    else:
        train(*settings, "--trainers", 3, config=config)
    assert change_error(weights("start"), weights("one"), weights()) < 1e-3


BF16_LAUNCHERS = {
    "zmq": lambda job: run(*job, "--trainers", 3),
    "servers": lambda job: run(*job, "--trainers", 2, "dist.backend=ps"),
    "mpi": lambda job: mpirun(3, job),
    "nccl": lambda job: run(*job, "--trainers", 2, *ON_CUDA),
    "gpu through the host": lambda job: run(*job, "--trainers", 2, "dist.backend=zmq", *ON_CUDA),
}


@pytest.mark.parametrize(
    "launcher",
    [
        "zmq",
        "servers",
        pytest.param("mpi", marks=needs_mpi),
        pytest.param("nccl", marks=[needs_emulator, pytest.mark.cuda]),
        pytest.param(
            "gpu through the host", marks=[needs_emulator, pytest.mark.cuda, pytest.mark.slow]
        ),
    ],
)
def test_bf16_gradients_change_the_weights_only_by_their_rounding(launcher):
    """With SGD a weight's change is the sum of its gradients, each rounded to 8 bits."""
    settings = "data.train=synth:128,ids=99", "train.optimizer=sgd", "model.hidden=64"
    train(*settings, "train.learning_rate=0", output="start")
    for precision in "fp32", "bf16":
        arguments = job(*settings, f"dist.gradient_precision={precision}", output=precision)
        if "nccl" in launcher or "gpu" in launcher:
            arguments.remove("job.device=cpu")
        BF16_LAUNCHERS[launcher](arguments)
    assert 1e-4 < change_error(weights("start"), weights("fp32"), weights("bf16")) < 2e-2
    if launcher != "nccl":
        sent = [summary(name)["dist"]["bytes_sent_per_step"] for name in ("fp32", "bf16")]
        assert sent[0] - sent[1] > 1.5 * len(weights("fp32")["deep.0.weight"])


def test_embeddings_are_shared_in_fp32_whatever_the_gradients_precision():
    """The first step's loss comes before any gradient is applied."""
    for precision in "fp32", "bf16":
        settings = "train.max_steps=1", f"dist.gradient_precision={precision}", "--trainers", 2
        run(*text_job("embed", *settings, output=precision))
    assert summary("bf16")["train"]["loss"] == summary("fp32")["train"]["loss"]


def descendants_of(process):
    children = []
    for task in Path(f"/proc/{process}/task").iterdir():
        with suppress(FileNotFoundError, ProcessLookupError):  # a writer's thread may have ended
            children += map(int, (task / "children").read_text().split())
    return [each for child in children for each in (child, *descendants_of(child))]


def ranks_among(processes):
    """The processes that are ranks, in order of rank."""
    found = {}
    for process in processes:
        variables = Path(f"/proc/{process}/environ").read_text(errors="replace")
        if rank := re.search(r"\bOMPI_COMM_WORLD_RANK=(\d+)", variables):
            found[int(rank[1])] = process
    return [found[rank] for rank in sorted(found)]


def has_ended(process):
    with suppress(OSError):
        return Path(f"/proc/{process}/stat").read_text().split()[2] == "Z"
    return True


@contextmanager
def mpi_job(arguments, launcher):
    """Yields the launcher and its ranks, once they have saved a new checkpoint."""
    before = checkpoints()[-1:]
    with Running(*arguments, launcher=launcher) as running:
        running.until(lambda: checkpoints()[-1:] > before, pause=0.001)
        started = descendants_of(running.process.pid)
        ranks = ranks_among(started)
        handles = [os.pidfd_open(process) for process in started]
        try:
            yield running, ranks
        finally:
            for handle in handles:
                with suppress(ProcessLookupError):
                    signal.pidfd_send_signal(handle, signal.SIGKILL)
                os.close(handle)
            wait_for(lambda: all(map(has_ended, ranks)))


@needs_mpi
@pytest.mark.kills
@pytest.mark.parametrize(
    ("kills", "precision"),
    slow_cases({"few": (2, "fp32"), "many": (12, "bf16")}, sample=["few"]),
)
def test_kills_under_mpi_change_no_bit(kills, precision):
    settings = (
        f"data.train=synth:{5000 * kills},ids=99",
        "train.shuffle=true",
        "train.shuffle_window=500",
    )
    settings += f"dist.gradient_precision={precision}", "job.threads=1"
    mpirun(3, job(*settings, output="whole"))
    chance, steps = random.Random(0), set()
    for _ in range(kills):
        with mpi_job(job(*settings, "train.save_every=7"), under_mpi(3)) as (_, ranks):
            time.sleep(chance.random() / 200)
            os.kill(chance.choice(ranks), signal.SIGKILL)
        steps.add(checkpoints()[-1])
    mpirun(3, job(*settings))
    assert len(steps) == kills and outcome() == outcome("whole")


@needs_mpi
@pytest.mark.parametrize("victim", slow_cases([0, 2], sample=["2"]))
def test_a_rank_that_hangs_under_mpi_is_named_and_ends_the_job(victim):
    with mpi_job([*ENDLESS, "dist.timeout=2s"], under_mpi(3)) as (running, ranks):
        os.kill(ranks[victim], signal.SIGSTOP)
        running.ends(1)
        assert f"trainer {victim} has been silent for longer than dist.timeout" in running.log
        assert wait_for(lambda: all(map(has_ended, ranks)))


@needs_mpi
@pytest.mark.slow
@pytest.mark.sample
def test_a_cut_link_under_mpi_ends_both_ranks():
    """mpirun itself goes on waiting for its daemon on the other host."""
    with two_machines() as hosts:
        launcher = mpirun_across(hosts, Path())
        with mpi_job([*ENDLESS, "dist.timeout=2s"], launcher) as (running, ranks):
            subprocess.run([*inside(hosts[0]), "ip", "link", "set", "wire", "down"], check=True)
            running.says("trainer 1 has been silent for longer than dist.timeout")
            assert len(ranks) == 2 and wait_for(lambda: all(map(has_ended, ranks)))


@needs_mpi
@pytest.mark.slow
def test_with_a_short_keepalive_a_cut_link_ends_mpirun_too():
    settings = {"time": "1", "intvl": "1", "probes": "2"}
    keepalive = [
        word for name in settings for word in ("--mca", f"oob_tcp_keepalive_{name}", settings[name])
    ]
    with (
        two_machines() as hosts,
        mpi_job(ENDLESS, [*mpirun_across(hosts, Path()), *keepalive]) as (running, ranks),
    ):
        subprocess.run([*inside(hosts[0]), "ip", "link", "set", "wire", "down"], check=True)
        assert running.process.wait(PATIENCE) != 0 and "lost communication" in running.log
        assert wait_for(lambda: all(map(has_ended, ranks)))


def test_idle_and_uneven_trainers_train_each_record_once(tally):
    """The first trainer's command pauses, so it announces empty batches and then has more."""
    for name, first, end in ("a", 0, 500), ("b", 500, 900), ("c", 900, 4000):
        write(f"{name}.csv", numbered(first, end))
    inputs = "data.train=pipe:cat a.csv; sleep 0.2; cat b.csv", "data.train=c.csv"
    train(*inputs, "data.shard=splits", "--trainers", 2, config=tally)
    assert times_trained() == [1] * 4000


def train_until_outage(plugin):
    settings = "data.train=synth:1M,ids=99", "train.log_every=1", "dist.barrier_timeout=0"
    arguments = job(*settings, ON_CUDA[0], f"job.device_plugin={plugin}", "--trainers", 2)
    return Running(*arguments, env={**os.environ, "EMULATOR_OUTAGE": "7", "EMULATOR_SEED": "0"})


@pytest.mark.cuda
@needs_emulator
def test_an_nccl_error_ends_a_wait_for_the_device():
    """The emulator's network fails while the leader is blocked in a call of CUDA."""
    with train_until_outage(EMULATOR) as running:
        running.ends(1)
        assert "NCCL failed: unhandled system error" in running.log


@pytest.mark.cuda
@pytest.mark.slow
@needs_emulator
def test_without_the_watchdog_that_wait_does_not_end():
    poll = "is_sound(state_of(self), error)"
    with train_until_outage(mutant_of(ROOT / "dist/nccl/nccl.c", poll, "true")) as running:
        running.says("step 1 ")
        with pytest.raises(subprocess.TimeoutExpired):
            running.process.wait(PATIENCE / 12)
        assert "NCCL failed" not in running.log
