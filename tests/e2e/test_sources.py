"""Where bytes come from: files, containers, commands and followed folders."""

import bz2
import gzip
import io
import json
import lzma
import os
import shutil
import subprocess
import tarfile
import time
import zipfile
from functools import cache
from pathlib import Path

import pytest
from cases import marked_cases, slow_cases
from containers import DIALECTS, recordio, tar
from counting_model import numbered, times_trained
from killing import kill_repeatedly
from program import (
    CTR,
    NAMES,
    PIPELINE,
    Running,
    clicks,
    job,
    outcome,
    run,
    summary,
    train,
    wait_for,
    write,
)
from web import metrics_of, url_in

ROWS = 6000


def log():
    return clicks(ROWS).encode()


def thirds():
    lines = log().splitlines(keepends=True)
    return [b"".join(lines[at : at + ROWS // 3]) for at in range(0, ROWS, ROWS // 3)]


def compressed_by(program):
    return subprocess.run([program, "-c"], input=log(), capture_output=True, check=True).stdout


def zipped(members):
    with zipfile.ZipFile(out := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return out.getvalue()


def members(packing=bytes):
    return {f"logs/day_{day}": packing(part) for day, part in enumerate(thirds())}


def json_array():
    rows = [dict(zip(NAMES, row.split("\t"), strict=True)) for row in log().decode().splitlines()]
    return json.dumps(rows, indent=0).encode()


CONTAINERS = {
    "json-array": json_array,
    "gzip": lambda: gzip.compress(log()),
    "gzip-members": lambda: b"".join(
        gzip.compress(log()[at : at + 9999]) for at in range(0, len(log()), 9999)
    ),
    "bzip2": lambda: bz2.compress(log(), 1),
    "xz": lambda: lzma.compress(log(), preset=0),
    "zstd": lambda: compressed_by("zstd"),
    "lz4": lambda: compressed_by("lz4"),
    "tar": lambda: tar({**members(), "logs/_SUCCESS": b"", "logs/._day_0": b"\0\5\x16\7"}),
    "tar.gz": lambda: tar(members(), "w:gz"),
    "tar-of-gzip": lambda: tar(members(gzip.compress)),
    "zip": lambda: zipped({**members(), "__MACOSX/logs/day_0": b"\0\5"}),
    "gzip-of-recordio": lambda: gzip.compress(recordio("go-none", log().splitlines())),
    **{kind: lambda kind=kind: recordio(kind, log().splitlines()) for kind in DIALECTS},
}


@cache
def packed(kind):
    return CONTAINERS[kind]()


@cache
def plain_outcome():
    train("data.train=-", stdin=log(), output="plain")
    return outcome("plain")


@pytest.mark.parametrize("kind", CONTAINERS)
def test_every_container_resumes_to_the_same_bits(kind):
    write("input", packed(kind))
    train("data.train=input", "train.max_steps=100")
    train("data.train=input")
    assert outcome() == plain_outcome()


@pytest.mark.kills
@pytest.mark.parametrize(
    "kind",
    slow_cases(
        CONTAINERS.keys(),
        sample=["json-array", "gzip-members", "zip", "fluid-snappy", "mxnet"],
        asan=["tar-of-gzip"],
    ),
)
def test_every_container_gives_the_same_bits_through_kills(kind):
    write("input", packed(kind))
    assert len(kill_repeatedly(job("data.train=input"), 10).steps) == 10
    train("data.train=input")
    assert outcome() == plain_outcome()


@pytest.mark.parametrize("kind", CONTAINERS)
def test_a_container_that_is_cut_short_is_an_error(kind):
    write("input", packed(kind)[: len(packed(kind)) * 3 // 4 + 1])
    failed = run("inspect", "-c", CTR, "-n", 0, "data.train=input", "data.max_bad=9", status=1)
    assert "input" in failed.stderr and "truncated" in failed.stderr and not failed.stdout


@pytest.mark.parametrize(
    "kind",
    [kind for kind in CONTAINERS if kind not in ("tar", "json-array") and "mxnet" not in kind],
)
def test_a_flipped_bit_is_an_error(kind):
    content = bytearray(packed(kind))
    content[len(content) // 2] ^= 1
    failed = run(
        "inspect",
        "-c",
        CTR,
        "-n",
        0,
        "data.train=-",
        f"data.max_bad={9 if kind in DIALECTS else '99%'}",
        stdin=bytes(content),
        status=1,
    )
    assert "stdin" in failed.stderr and not failed.stdout


def with_a_damaged_chunk(kind, number, at=30):
    chunks = [recordio(kind, numbered(n, n + 50).encode().split()) for n in range(0, 3000, 50)]
    chunks[number] = bytearray(chunks[number])
    chunks[number][at] ^= 1
    write("input", b"".join(chunks))
    return f"the recordio chunk at byte {sum(map(len, chunks[:number]))} has the wrong checksum"


@pytest.mark.kills
@pytest.mark.parametrize(
    ("kind", "number"), [("fluid-snappy", 1), ("go-none", 30), ("python-gzip", 59)]
)
def test_a_damaged_chunks_records_are_skipped_and_counted_once(tally, kind, number):
    complaint = with_a_damaged_chunk(kind, number)
    assert complaint in train("data.train=input", "data.max_bad=49", config=tally, status=1).stderr
    shutil.rmtree("out")
    kill_repeatedly(job("data.train=input", "data.max_bad=50", config=tally), 5)
    train("data.train=input", "data.max_bad=50", config=tally)
    assert times_trained() == [1] * 2950
    assert Path("out/rejects.jsonl").read_text().count(complaint) == 50


@pytest.mark.parametrize(("number", "at"), [(0, 30), (5, 16)], ids=["first", "size"])
def test_a_damaged_chunk_that_cannot_be_skipped_safely_is_an_error(tally, number, at):
    complaint = with_a_damaged_chunk("fluid-none", number, at)
    assert complaint in train("data.train=input", "data.max_bad=99%", config=tally, status=1).stderr


def test_gzips_own_checksum_is_checked():
    write("log.gz", packed("gzip")[:-8] + bytes(4) + packed("gzip")[-4:])
    assert "checksum" in train("data.train=log.gz", status=1).stderr


def test_members_that_share_a_name_each_resume_from_their_own_place(tally):
    with tarfile.open("logs.tar", "w") as archive:
        for at, name in enumerate("bababca"):
            archive.add(write(name, numbered(50 * at, 50 * at + 50)))
    for steps in 4, 7, 99:
        train("data.train=logs.tar", f"train.max_steps={steps}", config=tally)
    assert times_trained() == [1] * 350


@pytest.mark.parametrize("kind", ["plain", "fluid-none", "converted"])
def test_a_resume_seeks_past_what_was_trained(kind):
    """The trained part of the file is overwritten and its mtime kept, so rereading would fail."""
    path = write("input", packed(kind) if kind in CONTAINERS else log())
    if kind == "converted":
        run("convert", "-c", CTR, "data.train=input", path := Path("converted"))
    train(f"data.train={path}", "train.max_steps=150")
    before = path.stat()
    with path.open("r+b") as file:
        file.seek(before.st_size // 2)
        file.write(bytes(999))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    train(f"data.train={path}")
    assert outcome() == plain_outcome()


def test_folders_globs_and_members_go_in_natural_order():
    for name, part in zip(["day_2", "day_10", "day_11/part-0"], thirds(), strict=True):
        write(f"logs/{name}", part)
    for clutter in "_SUCCESS", ".day_2.crc", "day_11/_SUCCESS":
        write(f"logs/{clutter}", b"\1\2")
    write("logs/day_3", b"")
    write("all.zip", zipped({"README": b"hello", **members()}))
    for name in "logs", "logs/day_*", "all.zip::day_*", "all.zip::logs":
        train(f"data.train={name}", "--fresh")
        assert outcome() == plain_outcome()
    assert "It holds: README" in train("data.train=all.zip::*.csv", "--fresh", status=1).stderr


def test_fifos_and_process_substitution_are_read():
    write("log.gz", packed("gzip"))
    os.mkfifo("fifo")
    for script in 'cat log.gz >fifo & "$@" data.train=fifo', '"$@" data.train=<(cat log.gz)':
        subprocess.run(["bash", "-c", script, "-", PIPELINE, *job("--fresh")], check=True)
        assert outcome() == plain_outcome()


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("absent", "No such file"),
        ("day_*.gz", "matches no file"),
        ("empty", "holds no records"),
        ("blank.gz", "holds no records"),
        ("folder", "holds no data file"),
        ("pipe:true", "holds no records"),
    ],
)
def test_nothing_to_read_is_an_error(name, reason):
    write("empty", "")
    write("blank.gz", gzip.compress(b"\n\n"))
    write("folder/_SUCCESS", "")
    failed = train("data.train=synth:99", f"data.train={name}", status=1).stderr
    assert name in failed and reason in failed


def test_a_mistyped_test_file_is_found_before_training():
    assert "typo" in train("data.train=synth:1G", "data.test=typo", status=1).stderr


def test_the_error_for_a_remote_file_suggests_a_command():
    assert "hdfs dfs -cat {}" in train("data.train=hdfs:///logs", status=2).stderr


@pytest.mark.parametrize("command", ["tr , '\\t'", "tr , '\\t' <{}", 'tr , "\\t" <"{}"'])
def test_a_pipe_command_gets_each_file_with_its_name_quoted(command):
    for name, part in zip(["1 a'b", '2 $(touch hit)"', "3;touch hit"], thirds(), strict=True):
        write(f"logs/{name}", part.replace(b"\t", b","))
    train("data.train=logs", f"data.pipe_command={command}", "data.format=tsv")
    assert outcome() == plain_outcome() and not Path("hit").exists()


def test_a_command_starts_again_for_each_epoch():
    write("log", log())
    train("data.train=pipe:echo >>runs; cat log", "train.epochs=3")
    assert summary()["examples"] == 3 * ROWS and Path("runs").read_text() == "\n" * 3


@pytest.mark.parametrize(
    ("command", "reasons"),
    marked_cases(
        {
            "status": (
                "cat log; printf 'dis%s' 'k on fire' >&2; exit 3",
                ["status 3", "disk on fire"],
            ),
            "killed": ("head -c 99999 log; kill -KILL $$", ["signal 9"]),
            "broken pipe": ("(head -c 99999 log; kill -PIPE $BASHPID) | cat", ["status 141"]),
            "failed pipeline": ("cat log absent | cat", ["status 1", "No such file"]),
            "not found": ("no-such-program", ["status 127", "not found"]),
            "hung": ("cat log; sleep 600", ["data.pipe_timeout"]),
        },
        tsan=["status"],
    ),
)
def test_a_failed_command_is_reported_instead_of_its_truncated_record(command, reasons):
    write("log", log())
    failed = train(f"data.train=pipe:{command}", "data.pipe_timeout=1s", status=1).stderr
    assert all(reason in failed for reason in [command, *reasons]), failed
    assert "cells" not in failed


def test_a_command_blocked_behind_another_input_does_not_time_out():
    write("log", log())
    slow = "pipe:for i in 1 2 3 4 5 6 7 8; do head -n 400 log; sleep 0.3; done"
    train(f"data.train={slow}", "data.train=pipe:cat log log log", "data.pipe_timeout=1.5s")
    assert summary()["examples"] == 3200 + 3 * ROWS


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rsplit(") ", 1)[1][0] != "Z"
    except OSError:
        return False


@pytest.mark.parametrize("ending", ["terminate", "kill"])
def test_no_child_outlives_the_program(ending):
    command = "trap '' TERM; sleep 600 & echo $! $$ >pids; mv pids ready; sleep 600"
    with Running(*job(f"data.train=pipe:{command}")) as running:
        running.until(Path("ready").exists)
        pids = Path("ready").read_text().split()
        assert all(map(is_alive, pids))
        getattr(running.process, ending)()
        wait_for(lambda: not any(map(is_alive, pids)))


@pytest.mark.kills
@pytest.mark.parametrize(
    "marker",
    slow_cases(
        {"no marker": "", ".done": ".done", "_SUCCESS": "_SUCCESS"},
        quick=["_SUCCESS"],
        sample=["no marker"],
        tsan=["_SUCCESS"],
    ),
)
def test_a_followed_folder_trains_each_complete_file_once(marker):
    settings = ["data.train=inbox", "data.follow=true", f"data.done_marker={marker}"]
    Path("inbox").mkdir()
    for day, part in enumerate(thirds()):
        with Running(*job(*settings, "job.metrics_listen=127.0.0.1:0")) as running:
            url = url_in(running)
            path = write(f"inbox/{day}/part", part[:9999])
            time.sleep(0.3)
            path.write_bytes(part)
            if marker:
                write(path.with_name({".done": "part.done"}.get(marker, marker)), "")
            wanted = (day + 1) * ROWS // 3
            running.until(lambda: metrics_of(url).get("pipeline_examples_total", 0) >= wanted)  # noqa: B023
            running.stop()
        assert summary()["examples"] == wanted


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("go_test_recordio_creator.dat", (10, "0", "9")),
        ("pyrecordio_snappy.recordio", (20, "china", "barbados")),
    ],
)
def test_recordio_from_the_go_and_python_libraries_is_read(data, name, values):
    config = write("one.conf", "[data]\nheader = false\n[fields]\nword = category\n")
    shown = run("inspect", "-c", config, "-n", 99, f"data.train={data}/paddle/recordio/{name}")
    words = [json.loads(line)["word"] for line in shown.stdout.splitlines()]
    assert (len(words), words[0], words[-1]) == values
