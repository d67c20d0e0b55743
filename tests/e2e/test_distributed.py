"""Jobs of several processes learn what one process learns, and train each record once."""

import json
import random
import signal
import time
from itertools import product
from pathlib import Path

import pytest
from cases import marked_cases, slow_cases
from counting_model import numbered, times_trained
from emulation import EMULATOR, ON_CUDA, guards_in, mutant_of, needs_emulator
from launchers import finish, mpirun, needs_mpi, roles, team
from program import (
    ROOT,
    Running,
    checkpoints,
    clicks,
    job,
    outcome,
    run,
    summary,
    train,
    weights,
    write,
)
from texts import train_text
from web import fetch, metrics_of, url_in

from tools.gpu.agreement import MODELS, change_error

pytestmark = pytest.mark.distributed

ASYNCHRONOUS = ["half_async", "async", "geo", "downpour"]
LAUNCHERS = {
    "2 ranks": lambda job: mpirun(2, job),
    "4 ranks": lambda job: mpirun(4, job),
    "servers under mpi": lambda job: mpirun(4, [*job, "dist.backend=ps"]),
    "2 servers, 2 trainers": lambda job: finish(job, roles(2, 2)),
    "3 local trainers": lambda job: run(*job, "--trainers", 3),
}


def scores(output):
    printed = run("predict", output, "synth:200,seed=9,ids=99", "job.device=cpu").stdout
    return [float(x) for x in printed.split()]


def error_against_one_process(launch, *settings, device=("job.device=cpu",)):
    """Trains into `one` with one process and into `out` with `launch`, and compares the weights.

    A ReLU whose input is within rounding of zero can be on in one run and off in the other. The
    networks here have few units and rows, which makes that rare. Keep them small."""
    short = [*settings, "data.train=synth:330,ids=99"]
    train(*short, "train.learning_rate=0", output="start")
    train(*short, output="one")
    launch(job(*short, *device))
    assert summary()["examples"] == 330 and summary()["ids"] == summary("one")["ids"]
    return change_error(weights("start"), weights("one"), weights())


def assert_matches_one_process(launch, *settings, **options):
    assert error_against_one_process(launch, *settings, **options) < 1e-3
    assert summary()["train"] == pytest.approx(summary("one")["train"], abs=1e-3)
    assert scores("out") == pytest.approx(scores("one"), abs=1e-4)


@needs_mpi
@pytest.mark.parametrize(
    ("launcher", "model"),
    slow_cases(
        product(["2 ranks", "4 ranks", "servers under mpi"], MODELS),
        quick=["2 ranks-wide_deep", "servers under mpi-linear"],
        sample=["4 ranks-deepfm", "2 ranks-dlrm", "servers under mpi-dcn2"],
    ),
)
def test_mpi_processes_match_one_process(launcher, model):
    assert_matches_one_process(LAUNCHERS[launcher], *MODELS[model])


@pytest.mark.parametrize(
    ("launcher", "model"),
    slow_cases(
        product(["2 servers, 2 trainers", "3 local trainers"], MODELS),
        quick=["2 servers, 2 trainers-deepfm", *(f"3 local trainers-{name}" for name in MODELS)],
        sample=["2 servers, 2 trainers-fm", "2 servers, 2 trainers-paddle_ctr"],
    ),
)
def test_zeromq_processes_match_one_process(launcher, model):
    assert_matches_one_process(LAUNCHERS[launcher], *MODELS[model])


OPTIONS = {
    # Each cross layer has enough weights to fill an all-reduce bucket, and has no ReLU.
    "buckets": [
        "train.loss=mean",
        "train.shuffle=true",
        "model.type=dcn2",
        "model.embedding_dim=7",
    ],
    "frozen": ["train.wide_optimizer=ftrl", "train.freeze=embedding", "train.freeze=deep.0.*"],
    "evicting": ["table.admit_after=2", "table.evict_after=3"],
}


@pytest.mark.parametrize(
    ("backend", "options"), marked_cases(product(["zmq", "ps"], OPTIONS), tsan=["ps-evicting"])
)
def test_training_options_match_one_process(backend, options):
    flags = "--trainers", 2, f"dist.backend={backend}", "dist.servers=2"
    assert_matches_one_process(lambda job: run(*job, *flags), *OPTIONS[options])


def test_the_comparison_notices_another_learning_rate():
    error = error_against_one_process(lambda job: run(*job, "train.wide_learning_rate=0.071"))
    assert 1e-3 < error < 1


def on_gpus(*flags):
    def launch(arguments):
        log = run(*arguments, *flags, env={"EMULATOR_SEED": "0"}).stderr
        assert "NCCL" in log or "dist.backend=ps" in flags

    return launch


GPU_SETTINGS = {
    "device": "table.placement=auto",
    "host": "table.placement=host",
    "servers": "dist.backend=ps",
}


@pytest.mark.cuda
@needs_emulator
@pytest.mark.parametrize(
    ("table", "model"),
    slow_cases(
        product(GPU_SETTINGS, MODELS),
        quick=["device-wide_deep"],
        sample=["host-deepfm", "servers-dlrm"],
    ),
)
def test_emulated_gpus_match_one_process(table, model):
    launch = on_gpus("--trainers", 2, GPU_SETTINGS[table])
    assert_matches_one_process(launch, *MODELS[model], device=ON_CUDA)


@pytest.mark.cuda
@needs_emulator
@needs_mpi
def test_nccl_starts_from_mpi_and_from_paddles_variables():
    short = job("data.train=synth:99", *ON_CUDA, "train.precision=fp16", "--fresh")
    assert "MPI and NCCL" in mpirun(2, short)
    under_mpi, listed = weights(), roles(0, 2)[0][1]
    variables = [
        {"PADDLE_TRAINER_ENDPOINTS": listed, "PADDLE_TRAINER_ID": n, "FLAGS_selected_gpus": gpu}
        for n, gpu in ("05", "13")
    ]
    assert "NCCL" in finish(short, [[], []], variables)[0]
    assert "number 5" in summary()["device"] and weights() == under_mpi


@needs_emulator
def test_trainers_that_share_a_gpu_go_through_the_host_unless_nccl_is_required():
    short = job("data.train=synth:99", *ON_CUDA, "--fresh")
    own, shared = ([{"FLAGS_selected_gpus": gpu} for gpu in gpus] for gpus in ("012", "010"))
    assert "and NCCL" in finish(short, roles(0, 3), own)[0]
    by_nccl = scores("out")
    log = finish(short, roles(0, 3), shared)[0]
    assert "trainers 0 and 2 are on one GPU" in log and "and NCCL" not in log
    assert scores("out") == pytest.approx(by_nccl, abs=1e-5)
    for log in finish([*short, "dist.backend=nccl"], roles(0, 3), shared, status=2):
        assert "NCCL needs a GPU for each" in log


NCCL = ROOT / "dist/nccl/nccl.c"
NCCL_FAULTS = {
    **{name: (wait, ";") for name, wait in guards_in(NCCL).items()},
    "a wrong size": ("self->size = size;", "self->size = size - rank;"),
}


@pytest.mark.cuda
@needs_emulator
@pytest.mark.parametrize(
    ("old", "new"), slow_cases(NCCL_FAULTS, sample=["wait: it has started", "wait: they are in"])
)
def test_a_fault_planted_in_nccl_changes_the_weights_or_is_reported(old, new):
    """A race shows only under some schedules, so up to ten are tried."""

    def train_on(plugin, seed, **options):
        settings = "data.train=synth:99", ON_CUDA[0], f"job.device_plugin={plugin}", "--fresh"
        return train(*settings, "--trainers", 2, env={"EMULATOR_SEED": str(seed)}, **options)

    train_on(EMULATOR, 0, output="sound")
    plugin = mutant_of(NCCL, old, new)
    for seed in range(10):
        result = train_on(plugin, seed, status=None)
        if result.returncode or weights() != weights("sound"):
            break
    assert "NCCL" in result.stderr
    if result.returncode:
        assert result.returncode in (1, -signal.SIGABRT), result.stderr
        reports = "NCCL is called while its last call is in progress", "loss is no longer finite"
        assert any(report in result.stderr for report in reports), result.stderr
    else:
        assert weights() != weights("sound")
        train_on(EMULATOR, seed)
        assert weights() == weights("sound"), "the schedule alone changes the weights"


@pytest.mark.quality
@pytest.mark.parametrize("mode", slow_cases(ASYNCHRONOUS, sample=ASYNCHRONOUS))
def test_each_asynchronous_mode_nearly_reaches_the_auc_of_one_process(data, mode, criteo_auc):
    files = (f"data.{part}={data}/ctr/criteo_{part}.tsv.gz" for part in ("train", "test"))
    flags = "job.output=out", "job.device=cpu", "--trainers", 2, "dist.servers=2"
    run("-c", ROOT / "conf/ctr.conf", *files, *flags, f"dist.mode={mode}")
    assert summary()["test"]["auc"] == pytest.approx(criteo_auc, abs=0.005)


@pytest.fixture(scope="module")
def criteo_auc(data, tmp_path_factory):
    files = (f"data.{part}={data}/ctr/criteo_{part}.tsv.gz" for part in ("train", "test"))
    output = tmp_path_factory.mktemp("local")
    run("-c", ROOT / "conf/ctr.conf", *files, f"job.output={output}", "job.device=cpu")
    return summary(output)["test"]["auc"]


def kill_each_in_turn(arguments, shapes, between=lambda: None):
    """A shape is a number of servers and a number of trainers. For each shape, each process is
    killed once, soon after a checkpoint. Returns the steps that the job resumed from."""
    chance, steps = random.Random(0), set()
    for servers, trainers in shapes:
        for victim in range(servers + trainers):
            before = checkpoints()[-1:]
            with team([*arguments, "train.save_every=3"], roles(servers, trainers)) as members:
                between()
                members[servers].until(lambda b=before: checkpoints()[-1:] > b, pause=0.0002)
                time.sleep(chance.random() / 200)
                members[victim].process.kill()
                name = f"server {victim}" if victim < servers else f"trainer {victim - servers}"
                for member in members[:victim] + members[victim + 1 :]:
                    member.ends(1)
                    assert name in member.log
            steps.add(checkpoints()[-1])
    return steps


@pytest.mark.kills
@pytest.mark.parametrize(
    "shape",
    slow_cases({"collective": [0, 2], "servers": [2, 2]}, quick=["collective"], sample=["servers"]),
)
def test_kills_change_no_bit(shape):
    settings = "data.train=synth:20000,ids=99", "train.shuffle=true", "train.shuffle_window=500"
    finish(job(*settings, output="whole"), roles(*shape))
    assert len(kill_each_in_turn(job(*settings), [shape])) == sum(shape)
    finish(job(*settings), roles(*shape))
    assert outcome() == outcome("whole")


@pytest.mark.cuda
@pytest.mark.kills
@needs_emulator
@pytest.mark.parametrize("schedule", slow_cases(range(5), sample=["1"]))
def test_a_rank_that_dies_under_nccl_leaves_none_waiting(monkeypatch, schedule):
    monkeypatch.setenv("EMULATOR_SEED", str(schedule))
    arguments = job("data.train=synth:1000000,ids=99", *ON_CUDA)
    assert len(kill_each_in_turn(arguments, [(0, 2)])) == 2


def write_uneven_files(count=120_000):
    write("logs/a.csv", numbered(0, count - 301))
    write("logs/b.csv", numbered(count - 301, count - 1))
    write("logs/c.csv", numbered(count - 1, count))
    return count


@pytest.mark.kills
@pytest.mark.parametrize(
    ("shapes", "settings"),
    slow_cases(
        {
            "rows": ([(0, 2), (0, 3)], ["data.shard=rows"]),
            "splits": (
                [(0, 2), (0, 3)],
                ["data.shard=splits", "train.shuffle=true", "train.shuffle_window=99"],
            ),
            "half_async": ([(1, 2), (2, 1)], ["dist.mode=half_async", "data.shard=rows"]),
            "async": ([(1, 3)], ["dist.mode=async", "dist.global_shuffle=true"]),
            "geo": ([(1, 1)], ["dist.mode=geo", "data.shard=splits"]),
        },
        sample=["splits", "async"],
        asan=["geo"],
    ),
)
def test_records_train_once_through_kills_and_changing_process_counts(tally, shapes, settings):
    count = write_uneven_files()
    arguments = job("data.train=logs", "data.split_size=20K", *settings, config=tally)
    kill_each_in_turn(arguments, shapes)
    finish([*arguments, "train.batch_size=512"], roles(*shapes[0]))
    assert times_trained() == [1] * count and summary()["examples"] == count


@pytest.mark.kills
@pytest.mark.mock_kafka
@pytest.mark.parametrize(
    "shape", slow_cases({"collective": [0, 3], "servers": [1, 2]}, sample=["servers"])
)
def test_kafka_messages_train_once_through_kills_with_idle_partitions(cluster, tally, shape):
    cluster.ask("topic t 4")
    produced = [0]

    def produce():
        write("some.csv", numbered(produced[0], produced[0] + 600))
        cluster.ask(f"feed t 2 0 {Path('some.csv').resolve()}")
        produced[0] += 600

    mode = "dist.mode=async" if shape[0] else "dist.mode=sync"
    arguments = job(f"data.train={cluster.address('t')}", mode, config=tally)
    kill_each_in_turn(arguments, [shape], produce)
    with team([*arguments, "job.metrics_listen=127.0.0.1:0"], roles(shape[0], 2)) as members:
        leader = members[shape[0]]
        url = url_in(leader)
        leader.until(lambda: metrics_of(url).get("pipeline_examples_total") == produced[0], 0.02)
        leader.stop()
    assert times_trained() == [1] * produced[0]


@needs_mpi
def test_a_checkpoint_of_two_ranks_resumes_on_three_and_then_on_one():
    settings = "data.train=synth:330,ids=99", "model.type=linear"
    train(*settings, output="one")
    mpirun(2, job(*settings, "train.max_steps=4"))
    mpirun(3, job(*settings, "train.max_steps=8"))
    train(*settings)
    assert scores("out") == pytest.approx(scores("one"), abs=1e-5)


@pytest.mark.parametrize("shard", ["rows", "splits"])
def test_bad_records_are_counted_and_kept_once(tally, shard):
    for name in "abc":
        write(f"logs/{name}.csv", numbered(ord(name) * 100, ord(name) * 100 + 99) + "maybe,1\n")
    settings = "data.train=logs", f"data.shard={shard}", "--trainers", 2
    assert ".csv:100: field click" in train(*settings, config=tally, status=1).stderr
    train(*settings, "data.max_bad=3", config=tally)
    rejects = [json.loads(line) for line in Path("out/rejects.jsonl").read_text().splitlines()]
    assert [reject["number"] for reject in rejects] == [1, 2, 3]
    assert summary()["bad_records"] == 3 and times_trained() == [1] * 297


def test_indented_json_is_not_cut_into_splits(tally):
    rows = [
        dict(zip(("click", "serial"), row.split(","), strict=True))
        for row in numbered(0, 300).split()
    ]
    log = write("log.json", json.dumps(rows, indent=1))
    train(
        f"data.train={log}",
        "data.shard=splits",
        "data.split_size=4K",
        "--trainers",
        2,
        config=tally,
    )
    assert times_trained() == [1] * 300


def test_a_global_shuffle_moves_examples_between_trainers():
    """Only the first trainer has a file, so alone it would take all the steps, of 16 rows each."""
    write("log.tsv", clicks(3200))
    settings = "data.train=log.tsv", "dist.mode=async", "data.shard=splits", "--trainers", 2
    train(*settings, output="alone")
    train(*settings, "dist.global_shuffle=true")
    assert summary("alone")["dist"]["examples"] == [3200, 0]
    assert sum(shares := summary()["dist"]["examples"]) == 3200 and min(shares) > 1400


def test_inputs_that_differ_between_trainers_are_noticed():
    flags = roles(0, 2)
    logs = finish(
        job("data.train=pipe:cat $WHICH"),
        flags,
        [{"WHICH": str(write(f"{n}.tsv", clicks(99, "--seed", n)))} for n in (1, 2)],
        status=1,
    )
    assert all("batches differ at step 1" in log for log in logs)


@pytest.mark.parametrize("mode", ["dist.backend=zmq", "dist.mode=async"])
def test_published_deltas_score_as_the_final_model_does(mode):
    Path("inbox").mkdir()
    following = "data.train=inbox", "data.follow=true", "data.done_marker=.done"
    publishing = "publish.every=10ms", "table.evict_after=15", "job.metrics_listen=127.0.0.1:0"
    with Running(*job(*following, *publishing, mode, "--trainers", 2, "dist.servers=2")) as leader:
        url = url_in(leader)
        for turn in range(1, 5):
            write(f"inbox/{turn}", clicks(320, "--seed", turn))
            write(f"inbox/{turn}.done", "")
            leader.until(lambda n=turn: metrics_of(url).get("pipeline_examples_total") == 320 * n)
        leader.stop()
    assert list(Path("out/published").glob("delta_*"))
    with Running("serve", "out", "--listen", "127.0.0.1:0") as server:
        server.says("loaded version")
        served = fetch(url_in(server), "/score", clicks(99)).text
    assert served == run("predict", "out/model", stdin=clicks(99)).stdout


def test_model_init_loads_weights_into_parameter_servers():
    train("data.train=synth:330,ids=99", output="first")
    settings = "data.train=synth:64,ids=99", "model.init=first", "train.learning_rate=0"
    train(*settings, "fields.I1..I13=number", "dist.backend=ps", "dist.servers=2")
    assert weights()["deep.0.weight"] == weights("first")["deep.0.weight"]
    assert set(weights()["table.wide"]) - {0} == set(weights("first")["table.wide"]) - {0}


def test_the_downpour_config_trains(data):
    log = data / "paddle/slot/criteo_slot_feasign.txt"
    run("-c", ROOT / "conf/paddle/downpour.conf", "job.output=out", env={"SLOTS": str(log)})
    assert summary()["examples"] == 80


@pytest.mark.parametrize("kind", ["classify", "mrc", "translate"])
def test_a_global_shuffle_moves_texts_between_trainers(kind):
    """With a rate of 0 the weights do not change, so the loss shows that the texts are whole."""
    settings = "dist.mode=async", "data.shard=splits", "--trainers", 2
    settings += "train.learning_rate=0", "model.dropout=0", "train.clip=0"
    train_text(kind, *settings, output="alone")
    train_text(kind, *settings, "dist.global_shuffle=true")
    alone, shuffled = summary("alone"), summary()
    assert min(alone["dist"]["examples"]) == 0 < min(shuffled["dist"]["examples"])
    assert (shuffled["examples"], shuffled["tokens"]) == (alone["examples"], alone["tokens"])
    assert shuffled["train"]["loss"] == pytest.approx(alone["train"]["loss"], rel=1e-5)
