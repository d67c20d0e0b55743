"""The checkpoints of several processes: their shards, the manifest, and model/ beside them."""

import json
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter
from contextlib import chdir, contextmanager
from pathlib import Path

import pytest
from cases import slow_cases
from counting_model import numbered, times_trained
from fuzz import tiny
from launchers import finish, roles, team
from peak_memory import unsanitized
from program import (
    BUILD,
    ROOT,
    Running,
    checkpoints,
    clicks,
    flip_last_bit,
    job,
    run,
    summary,
    train,
    weights,
    write,
)
from publishing import link, links
from texts import train_text
from web import fetch, url_in

from tools.bench import shard_memory
from tools.gpu.agreement import read_tensors

pytestmark = pytest.mark.distributed

DATA = "data.train=synth:960,ids=99"
SAVED = [DATA, "train.save_every=2", "challenger.flat.model.type=linear", "job.threads=1"]
OLDER, NEWEST = Path("out/checkpoints/step_2"), Path("out/checkpoints/step_4")


def processes(servers, trainers):
    return [
        f"dist.trainers={trainers}",
        *["dist.backend=ps", f"dist.servers={servers}"] * (servers > 0),
    ]


@pytest.fixture(scope="module")
def three_ranks(tmp_path_factory):
    with chdir(tmp_path_factory.mktemp("ranks")):
        train(*SAVED, "train.max_steps=4", "--trainers", 3)
        return Path("out").resolve()


@pytest.fixture
def saved(three_ranks):
    """`out` is a job of three ranks with a challenger, and has checkpoints of steps 2 and 4."""
    shutil.copytree(three_ranks, "out")


def predict(model, **options):
    return run("predict", model, "job.device=cpu", stdin=clicks(50), **options)


def header_of(path):
    return tiny.split_tensors(Path(path).read_bytes())[0]


def owner_of(key, owners):
    """The rule of docs/formats.md."""
    key %= 2**64
    key = (key ^ key >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    key = (key ^ key >> 27) * 0x94D049BB133111EB % 2**64
    return ((key ^ key >> 31) >> 32) * owners >> 32


@pytest.mark.no_asan
def test_each_shard_has_the_rows_of_its_keys_and_model_is_one_file(saved):
    manifest = json.loads((NEWEST / "manifest.json").read_text())
    assert manifest["version"] == 1 and len(manifest["shards"]) == 3
    for rank, files in enumerate(manifest["shards"]):
        assert all((NEWEST / name).stat().st_size == files[name]["size"] for name in files)
        shutil.copy(NEWEST / f"shard_{rank}.model.safetensors", "alone.safetensors")
        keys = read_tensors(Path("alone.safetensors"))["table.keys"]
        assert {owner_of(key, 3) for key in keys} == {rank}
    assert "table.keys" not in header_of(NEWEST / "model.safetensors")

    assert sorted(os.listdir("out/model")) == ["checksums.json", "model.json", "model.safetensors"]
    assert weights() == read_tensors(NEWEST / "model.safetensors")
    metadata = json.loads((NEWEST / "model.json").read_text())
    assert metadata["version"] == 3
    assert json.loads(Path("out/model/model.json").read_text()) == {**metadata, "version": 1}


def test_a_sharded_checkpoint_is_a_model_for_every_command(saved):
    expected = predict("out/model").stdout
    assert predict(NEWEST).stdout == expected != predict(OLDER).stdout
    rows = write("rows.tsv", clicks(50))
    assert run("eval", NEWEST, rows).stdout == run("eval", "out/model", rows).stdout
    with Running("serve", NEWEST, "--listen", "127.0.0.1:0") as server:
        server.says("loaded version")
        assert fetch(url_in(server), "/score", clicks(50)).text == expected

    for name, model in ("a", NEWEST), ("b", "out/model"):
        train(DATA, "train.max_steps=1", f"model.init={model}", output=name)
    assert weights("a") == weights("b")

    train(*SAVED, "train.max_steps=4", "--from", OLDER, "--trainers", 3, output="again")
    assert weights("again") == weights()
    assert predict("again/checkpoints/step_2").stdout == predict(OLDER).stdout


@unsanitized
def test_libpipeline_scores_a_sharded_checkpoint(saved):
    command = [sys.executable, "-S", ROOT / "tests/release/library_scores.py"]
    command += [next(BUILD.glob("libpipeline.so*")), NEWEST, write("rows.tsv", clicks(50))]
    found = json.loads(subprocess.check_output(command))["scores"]
    assert found == pytest.approx(list(map(float, predict("out/model").stdout.split())), abs=1e-8)


@pytest.mark.parametrize(
    "shapes",
    slow_cases(
        {
            "some": [(0, 2), (5, 1), (0, 1), (0, 3)],
            "each": [(0, 5), (0, 4), (1, 2), (2, 1), (7, 2), (0, 3), (0, 6), (0, 1), (3, 3)],
        },
        quick=["some"],
    ),
)
def test_other_processes_save_the_same_rows_that_they_resumed(shapes):
    """With rates of 0 and no new id, weights must come through each reshard with the same bits."""
    write("rows.tsv", clicks(64) * 20)
    settings = "data.train=rows.tsv", "job.threads=1", "model.type=fm"
    train(*settings, "train.max_steps=2", "--trainers", 3)
    expected = {name: rows for name, rows in weights().items() if "table" in name}
    for step, shape in enumerate(shapes, 3):
        resting = "train.learning_rate=0", "train.wide_learning_rate=0", f"train.max_steps={step}"
        assert "resuming" in train(*settings, *resting, *processes(*shape)).stderr
        assert {name: weights()[name] for name in expected} == expected
        shards = list(Path(f"out/checkpoints/step_{step}").glob("shard_*.model.*"))
        assert len(shards) == (0 if shape == (0, 1) else shape[0] or shape[1])


def put_older(path):
    shutil.copy(OLDER / path.relative_to(NEWEST), path)


DAMAGE = {
    "missing": ("shard_1.model.safetensors", os.remove, "is missing", (0, 3)),
    "flipped": ("shard_2.optimizer.safetensors", flip_last_bit, "checksum is wrong", (0, 3)),
    "fewer ranks": ("shard_1.model.safetensors", flip_last_bit, "checksum is wrong", (0, 2)),
    "servers": ("shard_2.model.safetensors", flip_last_bit, "checksum is wrong", (2, 1)),
    "one process": ("shard_2.model.safetensors", flip_last_bit, "checksum is wrong", (0, 1)),
    "cut": ("shard_0.model.safetensors", lambda at: os.truncate(at, 99), "size is wrong", (0, 3)),
    "stale": ("shard_1.optimizer.safetensors", put_older, "is damaged", (0, 3)),
    "challenger": ("challengers/flat/shard_1.model.safetensors", flip_last_bit, "checksum", (0, 3)),
    "manifest": ("manifest.json", flip_last_bit, "checksum is wrong", (0, 3)),
    "no manifest": ("manifest.json", os.remove, "No such file", (0, 3)),
}


@pytest.mark.parametrize(
    ("name", "damage", "cause", "shape"),
    slow_cases(DAMAGE, quick=["missing", "servers", "challenger"]),
)
def test_a_damaged_shard_is_named_and_all_go_back(saved, name, damage, cause, shape):
    expected = weights()
    damage(NEWEST / name)
    log = train(*SAVED, "train.max_steps=4", *processes(*shape)).stderr
    (warning,) = [line for line in log.splitlines() if "falling back" in line]
    assert str(NEWEST / name) in warning and cause in warning and "from step 2" in log
    assert Path("out/checkpoints/set_aside/step_4").exists() and summary()["examples"] == 128
    if shape == (0, 3):
        assert weights() == expected
    assert weights()["table.wide"] == pytest.approx(expected["table.wide"], abs=1e-5)


@pytest.mark.no_asan
def test_damage_in_every_checkpoint_stops_the_job_and_scoring(saved):
    for folder in OLDER, NEWEST:
        flip_last_bit(folder / "shard_1.model.safetensors")
    log = train(*SAVED, "--trainers", 3, status=1).stderr
    assert f"{OLDER}/shard_1.model.safetensors is damaged" in log and "--fresh" in log
    assert checkpoints() == [2, 4]
    assert "shard_1.model.safetensors is damaged" in predict(NEWEST, status=1).stderr


def change_manifest(**members):
    def change():
        path = NEWEST / "manifest.json"
        tiny.seal(write(path, json.dumps({**json.loads(path.read_text()), **members})))

    return change


def change_header(tensor, edit):
    def change():
        path = NEWEST / "shard_1.model.safetensors"
        header, data = tiny.split_tensors(path.read_bytes())
        header[tensor] = edit(header)
        tiny.seal(write(path, tiny.join_tensors(header, data)))

    return change


INCONSISTENT = {
    "newer": (change_manifest(version=2), 2, "manifest.json has format version 2"),
    "empty": (change_manifest(shards=[]), 1, "must list from 1"),
    "unlisted": (change_manifest(shards=[{"../x": {}}]), 1, "not list shard_0.model"),
    "type": (
        change_header("table.keys", lambda header: {**header["table.keys"], "dtype": "F64"}),
        1,
        "shard_1.model.safetensors: the tensor table.keys has another type",
    ),
    "overlap": (change_header("more", lambda header: header["table.keys"]), 1, "tensors overlap"),
}


@pytest.mark.parametrize(("change", "status", "message"), INCONSISTENT.values(), ids=INCONSISTENT)
def test_inconsistent_shards_are_refused(saved, change, status, message):
    change()
    assert message in predict(NEWEST, status=status).stderr


def test_a_resume_exports_model_only_if_it_is_behind(saved):
    path, expected = Path("out/model/model.safetensors"), weights()
    before = path.stat().st_mtime_ns
    train(*SAVED, "train.max_steps=4", "--trainers", 2)
    assert path.stat().st_mtime_ns == before

    write("out/model/notes.txt", "mine")
    write("out/.export_draft/model.safetensors", "a killed export")
    train(*SAVED, "train.max_steps=2", "--trainers", 2, "--from", "step_2")
    assert weights() == read_tensors(OLDER / "model.safetensors") != expected
    assert Path("out/model/notes.txt").exists() and not Path("out/.export_draft").exists()


def test_ranks_without_a_table_write_an_ordinary_checkpoint():
    train_text("classify", "train.max_steps=1", "--trainers", 2)
    folder = Path("out/checkpoints/step_1")
    assert json.loads((folder / "model.json").read_text())["version"] == 1
    assert not list(folder.glob("shard_*"))
    assert (folder / "model.safetensors").samefile("out/model/model.safetensors")


@contextmanager
def stalled_job(stalled_path, *settings):
    """Two ranks train on an inbox, and cannot finish writing that file. Yields the first rank, and
    a function that feeds them ten more batches."""
    if not (BUILD / "faults.so").exists():
        pytest.skip("this build is sanitized")
    Path("inbox").mkdir()
    write("stall", "")
    variables = {"LD_PRELOAD": str(BUILD / "faults.so"), "FAULT": f"stall:{stalled_path}"}
    following = "data.train=inbox", "data.follow=true", "data.done_marker=.done", "job.threads=1"

    def feed():
        turn = len(os.listdir("inbox"))
        write(f"inbox/{turn}", clicks(320, "--seed", turn))
        write(f"inbox/{turn}.done", "")

    with team(job(*following, *settings), roles(0, 2), [variables] * 2) as (leader, _):
        feed()
        leader.until(Path("stalled").exists)
        yield leader, feed
        if Path("stall").exists():
            os.remove("stall")
            leader.stop()


def test_the_lock_is_synced_before_the_other_processes_read_its_owner():
    """On NFS they would otherwise take job.output for another folder."""
    with stalled_job("out/.lock"):
        assert int(Path("out/.lock").read_text()) > 0
        os.remove("stall")


def published_step():
    return json.loads((link(links()[-1]) / "model.json").read_text())["step"] if links() else 0


def test_deltas_go_on_while_a_shard_is_being_written():
    settings = "train.save_every=10ms", "publish.every=10ms", "publish.keep=99"
    with stalled_job(".draft/shard_1.model", *settings) as (leader, feed):
        for _ in range(2):
            before = published_step()
            feed()
            leader.until(lambda before=before: published_step() > before)
        assert links("delta") and not checkpoints()
    assert predict("out/published").stdout == predict("out/model").stdout


def test_checkpoints_go_on_while_a_delta_is_being_written():
    with stalled_job(
        ".delta/shard_1", "train.save_every=2", "publish.every=10ms", "train.keep_last=1"
    ) as (leader, feed):
        before = max(checkpoints(), default=0)
        feed()
        feed()
        leader.until(lambda: max(checkpoints(), default=0) >= before + 10)
        assert not links("delta")
    assert predict("out/published").stdout == predict("out/model").stdout


def test_checkpoints_go_on_while_model_is_being_exported():
    settings = "train.save_every=2", "train.keep_last=1"
    with stalled_job(".export_draft/model.safetensors", *settings) as (leader, feed):
        feed()
        leader.until(lambda: max(checkpoints()) >= 10)
        assert checkpoints()[0] == 2 and not Path("out/model").exists()
    (step,) = checkpoints()
    assert weights() == read_tensors(Path(f"out/checkpoints/step_{step}/model.safetensors"))


def test_one_process_brings_model_up_to_date_after_ranks_were_killed():
    with stalled_job(".export_draft/model.safetensors", "train.save_every=2") as (leader, _):
        leader.until(lambda: max(checkpoints()) >= 10)
        leader.process.kill()
        leader.process.wait()
        os.remove("stall")
    assert not Path("out/model").exists()
    step = checkpoints()[-1]
    train("data.train=inbox", "data.done_marker=.done", f"train.max_steps={step}")
    assert weights() == read_tensors(Path(f"out/checkpoints/step_{step}/model.safetensors"))


@pytest.mark.parametrize("shape", slow_cases({"ranks": [0, 2], "servers": [2, 3]}))
def test_each_delta_is_the_model_of_one_step(shape):
    """No holder acknowledges a delta, so its order must not be overtaken by the next step."""
    settings = ["data.train=synth:99000000,ids=20", "model.type=linear", "job.threads=1"]
    settings += processes(*shape)
    with Running(*job(*settings, "publish.every=10ms")) as leader:
        leader.until(lambda: len(links("delta")) >= 4)
        leader.stop()
    for version in links("delta")[:4]:
        step = json.loads((link(version) / "model.json").read_text())["step"]
        train(*settings, f"train.max_steps={step}", output="each")
        delta = read_tensors(link(version) / "model.safetensors")
        saved = weights("each")
        rows = [
            set(zip(t["wide_table.keys"], t["wide_table.wide"], strict=True))
            for t in (delta, saved)
        ]
        assert rows[0] and rows[0] <= rows[1] and delta["wide.weight"] == saved["wide.weight"]


@unsanitized
@pytest.mark.slow
def test_each_rank_holds_only_its_share():
    """At this size a process's other memory counts too. `make check-shards` has the real limits."""
    result = shard_memory.measure(Path.cwd(), 160 << 20)
    assert result.largest_file_bytes < 0.3 * result.checkpoint_bytes
    alone = result.resuming_peaks[0]
    peaks = result.training_peaks[1], result.resuming_peaks[1], result.version_1_peak
    assert max(peaks) < alone - 0.6 * result.checkpoint_bytes
    assert result.difference < 1e-4


MOMENTS = {"save": "out/checkpoints/.draft", "export": "out/.export_draft"}


def kill_one(arguments, shape, awaited, chance):
    """Kills a random process after the first checkpoint, at a moment when `awaited` exists.
    Returns the victim's role, and what was being written."""
    servers, before = shape[0], checkpoints()[-1:]
    with team(arguments, roles(*shape)) as members:
        victim = chance.randrange(len(members))
        members[servers].until(lambda: checkpoints()[-1:] > before, pause=0.001)
        time.sleep(chance.random() / 200)
        while True:
            members[servers].until(Path(awaited).exists, pause=0.0002)
            members[victim].process.send_signal(signal.SIGSTOP)
            written = [path for path in [*MOMENTS.values(), "out"] if Path(path).exists()]
            if awaited in written:
                break
            members[victim].process.send_signal(signal.SIGCONT)
        members[victim].process.kill()
        for member in members[:victim] + members[victim + 1 :]:
            member.ends(1)
        assert "falling back" not in members[servers].log
    role = "server" if victim < servers else "leader" if victim == servers else "trainer"
    return [role, *(name for name, path in MOMENTS.items() if path in written)]


@pytest.mark.kills
@pytest.mark.parametrize("times", slow_cases([4, 100], sample=["4"]))
def test_random_kills_lose_and_repeat_no_record(tally, times):
    """Each run has other processes than the one before. Add -s to see the counts."""
    count, chance, seen, steps = 20_000 + 2000 * times, random.Random(times), Counter(), set()
    for part in range(4):
        write(f"logs/{part}.csv", numbered(part * count // 4, (part + 1) * count // 4))
    arguments = job("data.train=logs", "train.batch_size=16", "job.threads=1", config=tally)
    for turn in range(times):
        awaited = [MOMENTS["save"], MOMENTS["export"], MOMENTS["save"], "out"][turn % 4]
        shape = chance.choice([(0, 2), (0, 3), (0, 4), (1, 2), (2, 1), (2, 2), (3, 1)])
        mode = chance.choice(["sync", "half_async", "async"]) if shape[0] else "sync"
        settings = "train.save_every=3", f"dist.mode={mode}"
        seen.update(kill_one([*arguments, *settings], shape, awaited, chance))
        steps.add(checkpoints()[-1])
    print(f"{times} kills, resumed from {len(steps)} steps: {dict(seen)}")
    assert len(steps) == times and seen["save"] >= times // 2
    finish([*arguments, "train.batch_size=1024"], roles(0, 2))
    assert times_trained() == [1] * count and summary()["examples"] == count
