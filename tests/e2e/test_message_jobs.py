"""Whole jobs and the other commands, on Avro, Protobuf and TFRecord."""

import contextlib
import gzip
import json
import os
import re
from functools import cache
from itertools import islice
from pathlib import Path

import pytest
from cases import slow_cases
from killing import kill_repeatedly
from messages import (
    avro_record,
    config_of,
    criteo_records,
    proto3,
    write_records,
)
from program import CTR, clicks, job, outcome, run, summary, train, weights, write
from texts import evaluate, text_job, text_outcome, train_text

FORMATS = ["avro", "protobuf", "tfrecord"]


def criteo_rows(data, count):
    with gzip.open(data / "ctr/criteo_raw.tsv.gz", "rt") as file:
        return "".join(islice(file, count))


@pytest.mark.no_asan
@pytest.mark.parametrize("format", FORMATS)
def test_criteos_rows_train_and_score_as_their_tsv_does(data, format):
    tsv = write("rows.tsv", criteo_rows(data, 400))
    source, *schema = write_records(format, criteo_records(tsv.read_text()))
    train(f"data.train={tsv}", output="tsv")
    assert "warning" not in train(source, *schema, "data.readers=3").stderr
    assert outcome() == outcome("tsv")

    path = f"rows.{format}"
    scores = run("predict", "out/model", tsv).stdout
    assert run("predict", "out/model", path, *schema).stdout == scores
    piped = gzip.compress(Path(path).read_bytes())
    assert run("predict", "out/model", *schema, stdin=piped).stdout == scores
    assert evaluate("out/model", path, *schema) == evaluate("out/model", tsv)

    run("convert", "-c", CTR, source, *schema, "converted.recordio")
    train("data.train=converted.recordio", *schema, output="converted")
    assert weights("converted") == weights("tsv")


@pytest.mark.kills
@pytest.mark.parametrize(
    ("format", "packing"),
    slow_cases([(format, packing) for format in FORMATS for packing in ("plain", "gzip")],
               sample=["avro-plain", "protobuf-gzip", "tfrecord-plain"]),
)  # fmt: skip
def test_criteos_rows_give_the_same_bits_through_kills(data, format, packing):
    tsv = write("rows.tsv", criteo_rows(data, 1500))
    settings = write_records(format, criteo_records(tsv.read_text()))
    if packing == "gzip":
        write(f"rows.{format}", gzip.compress(Path(f"rows.{format}").read_bytes()))
    usual = "train.epochs=8", "train.shuffle=true", "train.shuffle_window=333"
    train(f"data.train={tsv}", *usual, output="tsv")
    kills = kill_repeatedly(job(*settings, *usual), 12)
    assert len(kills.steps) >= 10 and kills.mid_window and kills.mid_save
    train(*settings, *usual)
    assert outcome() == outcome("tsv")


@pytest.mark.parametrize("format", FORMATS)
def test_a_resumed_job_seeks_past_what_it_has_trained(format):
    settings = write_records(format, criteo_records(clicks(400)))
    train(*settings, output="whole")
    train(*settings, "train.max_steps=10")
    path = Path(f"rows.{format}")
    status, content = path.stat(), path.read_bytes()
    with path.open("r+b") as file:  # reading this again would be an error
        file.seek(len(content) // 2)
        file.write(50 * b"\xff")
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    train(*settings)
    assert weights() == weights("whole")


REQUEST_FIELDS = {"user": "category", "items.id": "category", "items.click": "label"}
REQUEST_AVRO = avro_record({"user": "long", "country": "string", "items": {
    "type": "array", "items": avro_record({"id": "long", "click": "int"}, "Item")}})  # fmt: skip


@cache
def request_protos():
    return proto3("""message Item { int64 id = 1; int32 click = 2; }
        message Row { int64 user = 1; string country = 2; repeated Item items = 3; }""")


def requests(count):
    """Some have no items, and a third are not from the US."""
    return [
        {"user": n % 50, "country": "US" if n % 3 else "PE",
         "items": [{"id": (n + i) % 90, "click": (n + i) % 5 // 4} for i in range(n % 11)]}
        for n in range(count)
    ]  # fmt: skip


def write_requests(format, records):
    """Returns the settings that filter and explode them. A tf.Example has lists side by side."""
    lists = ["items"]
    if format == "tfrecord":
        lists = ["items.id", "items.click"]
        records = [
            {"user": record["user"], "country": record["country"]}
            | {name: [item[name[6:]] for item in record["items"]] for name in lists}
            for record in records
        ]
    settings = write_records(format, records, REQUEST_AVRO, request_protos())
    chosen = ["data.where=country == US", "data.where=items.id != 0"]
    return [*settings, *chosen, *(f"data.explode={name}" for name in lists)]


@pytest.mark.parametrize("format", FORMATS)
def test_where_and_explode_give_what_they_give_on_json(format):
    records = requests(100)
    count = sum(item["id"] != 0 for r in records if r["country"] == "US" for item in r["items"])
    config, shown = config_of(REQUEST_FIELDS), []
    for each in "jsonl", format:
        settings = write_requests(each, records)
        counts = json.loads(run("inspect", "-c", config, "-n", 0, *settings).stdout)
        assert counts.pop("format") == each and counts["examples"] == count
        shown.append((counts, run("inspect", "-c", config, "-n", count, *settings).stdout))
    assert shown[0] == shown[1]


@pytest.mark.kills
@pytest.mark.parametrize("format", slow_cases(FORMATS, sample=["avro", "protobuf"]))
def test_exploded_records_resume_in_mid_record(format):
    records, config = requests(1500), config_of(REQUEST_FIELDS)
    usual = "train.batch_size=7", "train.epochs=2"
    train(*write_requests("jsonl", records), *usual, config=config, output="json")
    settings, skips = [*write_requests(format, records), *usual], []

    def note_skip():
        for state in Path("out/checkpoints").glob("step_*/state.json"):
            with contextlib.suppress(FileNotFoundError):
                skips.extend(re.findall(r'"skip": [1-9]', state.read_text()))

    kills = kill_repeatedly(job(*settings, config=config), 12, between=note_skip)
    assert len(kills.steps) >= 10 and skips
    train(*settings, config=config)
    assert weights() == weights("json")
    for key in "examples", "filtered_records", "empty_records":
        assert summary()[key] == summary("json")[key] > 0


@pytest.mark.no_asan
@pytest.mark.parametrize("format", FORMATS)
def test_init_writes_the_fields_that_it_writes_for_json(format):
    records = [
        {
            "clicked": n % 3 // 2,
            "city": f"c{n % 7}",
            "price": n / 8 + 0.0625,
            "tags": ["a", f"t{n % 4}"],
        }
        for n in range(120)
    ]
    schema = {"clicked": "int", "city": "string", "price": "float"}
    schema = avro_record(schema | {"tags": {"type": "array", "items": "string"}})
    protos = proto3("""message Row {
        int32 clicked = 1; string city = 2; float price = 3; repeated string tags = 4; }""")
    fields = []
    for each in "jsonl", format:
        _, *settings = write_records(each, records, schema, protos)
        guessed = run("init", f"rows.{each}", *settings)
        fields.append(sorted(guessed.stdout.split("[fields]")[1].split("\n[")[0].splitlines()))
    assert fields[0] == fields[1] and any(line.startswith("clicked = label") for line in fields[1])
    run("-c", write("job.conf", guessed.stdout), "job.output=out", "job.device=cpu")
    assert summary()["examples"] >= 120


def test_impressions_and_clicks_of_different_schemas_are_joined():
    shown = [{"request": n, "at": 1700000000 + n, "user": {"id": n % 9}} for n in range(100)]
    clicked = [{"request": n, "at": 1700000001 + n} for n in range(0, 100, 3)]
    keys = {"request": "long", "at": "long"}
    schema = avro_record(keys | {"user": avro_record({"id": "int"}, "User")})
    config = config_of({"click": "label", "request": "id", "at": "time", "user.id": "category"})
    for format in "jsonl", "avro":
        write_records(format, clicked, avro_record(keys), name="clicks")
        settings = *write_records(format, shown, schema), f"data.clicks=clicks.{format}"
        train(*settings, config=config, output=format)
    assert weights("avro") == weights("jsonl") and len(weights("avro")["table.keys"]) == 9


def text_records(task):
    """Returns the records, and their types in Avro and in Protobuf."""
    texts = [f"the {n % 7} red fox saw w{n} near the river" for n in range(40)]
    if task == "classify":
        records = [{"text": text, "label": "ab"[n % 2]} for n, text in enumerate(texts)]
    elif task == "translate":
        records = [{"source": text, "target": text.upper()} for text in texts]
    else:
        answers = {"text": ["red fox"], "answer_start": [6]}
        records = [
            {"id": f"q{n}", "question": "who saw it?", "context": text, "answers": answers}
            for n, text in enumerate(texts)
        ]
    lists = {"text": "string", "answer_start": "int"}
    answers = avro_record({k: {"type": "array", "items": v} for k, v in lists.items()}, "Answers")
    schema = avro_record({key: answers if key == "answers" else "string" for key in records[0]})
    members = (
        f"{'Answers' if key == 'answers' else 'string'} {key} = {n};"
        for n, key in enumerate(records[0], 1)
    )
    source = "message Row { " + " ".join(members) + " }"
    source += "message Answers { repeated string text = 1; repeated int32 answer_start = 2; }"
    return records, schema, proto3(source)


def flatten(record):
    inner = {f"answers.{key}": value for key, value in record.get("answers", {}).items()}
    return {key: value for key, value in record.items() if key != "answers"} | inner


@pytest.mark.no_asan
@pytest.mark.parametrize("task", ["classify", "translate", "mrc"])
def test_text_tasks_read_them_as_they_read_json(task):
    records, schema, protos = text_records(task)
    train_text(task, *write_records("jsonl", records), output="json")
    answers = run("predict", "json/model", "rows.jsonl").stdout
    run("convert", *text_job(task, "data.train=rows.jsonl"), "json.recordio")
    train_text(task, "data.train=json.recordio", output="converted")
    for format in FORMATS:
        written = list(map(flatten, records)) if format == "tfrecord" else records
        source, *settings = write_records(format, written, schema, protos)
        train_text(task, source, *settings, output=format)
        assert text_outcome(format) == text_outcome("json")
        assert run("predict", f"{format}/model", f"rows.{format}", *settings).stdout == answers
        assert f"task = {task}" in run("init", f"rows.{format}", *settings).stdout

        run("convert", *text_job(task, source, *settings), "converted.recordio")
        train_text(task, "data.train=converted.recordio", *settings, "--fresh")
        assert weights() == weights("converted")
