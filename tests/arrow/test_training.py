"""Training on columnar files: the same bits as from text, through kills and among trainers."""

import gzip
import os
import shutil
import tarfile
from pathlib import Path

import pyarrow as pa
import pytest
from cases import slow_cases
from columnar_files import (
    KINDS,
    SELECTIONS,
    config_of,
    criteo_table,
    numbered_table,
    real_criteo,
    requests,
    requests_table,
    write_jsonl,
    write_table,
)
from counting_model import times_trained
from killing import kill_repeatedly
from peak_memory import measure_peak_megabytes, unsanitized
from program import Running, checkpoints, job, outcome, summary, train, weights, write

COMPRESSED = {"parquet": "zstd", "orc": "zlib", "arrow": "lz4", "stream": "zstd"}


@pytest.mark.parametrize("kind", KINDS)
def test_criteo_trains_to_the_bits_of_its_tsv_through_kills(data, kind):
    text = real_criteo(data)
    write("log.tsv", text)
    write_table("log", criteo_table(text), kind, rows=2100, compression=COMPRESSED[kind])
    is_shuffled = kind in ("parquet", "stream")
    settings = ["train.epochs=2", "train.batch_size=64"]
    settings += ["train.shuffle=true", "train.shuffle_window=300"] * is_shuffled
    train("data.train=log.tsv", *settings, output="text")
    kills = kill_repeatedly(job("data.train=log", *settings, "data.readers=4"), 10)
    train("data.train=log", *settings)
    assert len(kills.steps) == 10 and kills.mid_save and (kills.mid_window or not is_shuffled)
    assert summary()["examples"] == 2 * text.count("\n") and outcome() == outcome("text")


@pytest.mark.parametrize("kind", slow_cases(KINDS, quick=["parquet", "stream"]))
def test_filtered_and_exploded_rows_resume_in_mid_record(kind):
    records = requests(4000)
    write_jsonl("rows.jsonl", records)
    write_table("rows", requests_table(records), kind, rows=90)
    fields, settings = SELECTIONS["explode"]
    config, settings = config_of(fields), [*settings, "train.batch_size=5"]
    train("data.train=rows.jsonl", *settings, config=config, output="text")
    states = []

    def note_state():
        states.extend(path.read_text() for path in Path("out").glob("checkpoints/step*/state.json"))

    for turn in range(10):
        kill_repeatedly(job("data.train=rows", *settings, config=config), 1, seed=turn)
        note_state()
    train("data.train=rows", *settings, config=config)
    assert any('"skip": 1' in state or '"skip": 2' in state for state in states)
    ours, theirs = summary(), summary("text")
    assert all(ours[key] == theirs[key] for key in ("examples", "train", "values"))
    assert weights() == weights("text")


def test_a_resumed_job_seeks_past_the_row_groups_that_it_has_trained(tally):
    path = write_table("t", numbered_table(0, 60000), rows=20000, write_page_checksum=True)
    train("data.train=t", "train.batch_size=500", "train.max_steps=90", config=tally)
    damaged = bytearray(path.read_bytes())
    damaged[90000:90100] = bytes(100)
    path.write_bytes(damaged)
    train("data.train=t", "train.batch_size=500", config=tally)
    assert times_trained() == [1] * 60000
    assert "t: row group 0" in train("data.train=t", "--fresh", config=tally, status=1).stderr


@pytest.mark.parametrize("kind", KINDS)
def test_a_file_that_changes_between_runs_is_noticed(tally, kind):
    write_table("t", numbered_table(0, 3000), kind)
    train("data.train=t", "train.max_steps=40", config=tally)
    original = Path("t").read_bytes()
    write_table("t", numbered_table(1, 3001), kind)
    assert "changed since 1280 of its rows" in train("data.train=t", config=tally, status=2).stderr
    write("t", original)
    train("data.train=t", config=tally)
    os.utime("t")
    train("data.train=t", config=tally)
    write_table("t", numbered_table(1, 3001), kind)
    assert "has changed since it was trained" in train("data.train=t", config=tally).stderr
    assert times_trained() == [1] * 3000


@pytest.mark.parametrize("kind", ["parquet", "orc", "arrow"])
def test_trainers_share_the_row_groups_of_one_file(tally, kind):
    write_table("t", numbered_table(0, 20000), kind, rows=500)
    arguments = job("data.train=t", "data.shard=splits", "data.split_size=1K", config=tally)
    with Running(*arguments, "--trainers", 3, "train.save_every=5") as running:
        running.until(checkpoints)
        running.stop()
    train(*arguments[2:], "--trainers", 2, config=tally)
    assert times_trained() == [1] * 20000 and min(summary()["dist"]["examples"]) > 2000


def test_a_followed_folder_takes_new_and_replaced_files(tally):
    write_table("t/a", numbered_table(0, 320))
    write("t/a.done", "")
    following = "data.follow=true", "data.done_marker=.done", "train.save_every=1"
    with Running(*job("data.train=t", *following, config=tally)) as running:
        running.until(lambda: checkpoints()[-1:] == [10])
        shutil.move(write_table("next", numbered_table(320, 640), "orc"), "t/a")
        write("t/a.done", "")
        running.until(lambda: checkpoints()[-1:] == [20])
        running.stop()
    assert times_trained() == [1] * 640


def test_tables_in_archives_compression_pipes_and_stdin(tally):
    for number, kind in enumerate(KINDS * 2):
        write_table(f"{number}", numbered_table(100 * number, 100 * number + 100), kind)
    with tarfile.open("all.tgz", "w:gz") as archive:
        for name in "0123":
            archive.add(name)
    write("4.gz", gzip.compress(Path("4").read_bytes()))
    inputs = [f"data.train={name}" for name in ("all.tgz", "4.gz", "pipe:cat 5", "-", "pipe:cat 7")]
    Path("temporary").mkdir()
    options = {"config": tally, "stdin": Path("6").read_bytes(), "env": {"TMPDIR": "temporary"}}
    for most in 5, 14, 20, 23, "":
        train(*inputs, f"train.max_steps={most}", **options)
    assert times_trained() == [1] * 800 and not os.listdir("temporary")


@unsanitized
@pytest.mark.parametrize("kind", KINDS)
def test_memory_depends_on_the_row_group_and_not_on_the_file(tally, kind):
    """Each thousand rows are a megabyte that does not compress."""
    values = [os.urandom(500).hex() for _ in range(1000)]
    group = pa.table({"click": [1] * 1000, "serial": values})
    options = {"use_dictionary": False, "compression": "none"} if kind == "parquet" else {}
    peaks = []
    for megabytes, rows in (8, 1000), (80, 1000), (40, 40000):
        table = pa.concat_tables([group] * megabytes).combine_chunks()
        assert write_table("t", table, kind, rows, **options).stat().st_size > megabytes * 10**6
        settings = "data.train=t", "train.batch_size=1000", "data.readers=2"
        peaks.append(measure_peak_megabytes(*job(*settings, config=tally), "--fresh"))
        assert summary()["examples"] == len(table)
    Path("t").unlink()
    print(kind, peaks)
    assert peaks[1] < peaks[0] + 15 < peaks[2]
