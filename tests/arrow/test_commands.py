"""The commands, the text tasks and the installed program, on columnar files."""

import gzip
import json
import os
import subprocess
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet
import pytest
from columnar_files import (
    KINDS,
    SELECTIONS,
    config_of,
    criteo_table,
    requests,
    requests_table,
    write_jsonl,
    write_table,
)
from peak_memory import unsanitized
from program import CTR, ROOT, clicks, run, summary, train, write
from texts import objects, text_outcome, train_text


def section(config, name):
    return config.split(f"[{name}]\n")[1].split("\n[")[0]


@pytest.mark.parametrize("kind", KINDS)
def test_every_command_gives_what_it_gives_on_text(kind):
    table = criteo_table(clicks(2000))
    write_table("t", table, kind)
    write("t.tsv", "\t".join(table.column_names) + "\n" + clicks(2000))
    train("data.train=t", "model.type=linear")

    def results(path):
        run("convert", "-c", CTR, f"data.train={path}", "converted")
        return [
            section(run("init", path).stdout, "fields"),
            run("inspect", "-c", CTR, f"data.train={path}", "-n", 50).stdout,
            Path("converted").read_bytes(),
            run("predict", "out/model", path).stdout,
            run("eval", "out/model", path).stdout,
        ]

    assert results("t") == results("t.tsv")
    write_table("unlabelled", table.drop_columns("click"), kind)
    scores = run("predict", "out/model", stdin=Path("unlabelled").read_bytes()).stdout
    assert scores == run("predict", "out/model", stdin=clicks(2000)).stdout


def test_init_lists_nested_names_and_folders_and_its_config_trains(data):
    write_table("t/day=1/part", requests_table(requests(500)).drop_columns("vector"))
    config = run("init", "t", "--label", "y").stdout
    assert all(name in config for name in ("user.tags", "extra.age", "items.price", "day"))
    run("-c", write("job.conf", config), "job.output=out")
    assert summary()["steps"] > 0
    spark = data / "ctr/criteo_spark.snappy.parquet"
    label = pyarrow.parquet.read_schema(spark).names[0]
    write("job.conf", run("init", spark, "--label", label).stdout)
    counts = json.loads(run("inspect", "-c", "job.conf", "-n", 0).stdout)
    labels = pyarrow.parquet.read_table(spark)[label].to_pylist()
    assert (counts["examples"], counts["positives"]) == (len(labels), sum(labels))


def texts_of(data, task):
    """Records as Hugging Face's data sets have them, and the settings that read them."""
    if task == "mrc":
        return [
            {
                "id": f"q{number}",
                "title": "unused",
                "context": f"The number after {number} is {number + 1}, as all know.",
                "question": f"What follows {number}?",
                "answers": {
                    "text": [f"{number + 1}"] * 2,
                    "answer_start": [len(f"The number after {number} is ")] * 2,
                },
            }
            for number in range(60)
        ], []
    if task == "tag":
        words = [{"tokens": ["in", f"w{n}"], "ner_tags": ["O", "B-a"]} for n in range(30)]
        span = {"start": 3, "end": 5, "label": "b"}
        spans = [{"text": f"at w{n}", "spans": [span] * (n % 2)} for n in range(30)]
        return [dict.fromkeys([*words[0], *spans[0]]) | each for each in words + spans], []
    lines = gzip.decompress((data / "ctr/adult_test.csv.gz").read_bytes()).decode().splitlines()
    if task == "translate":
        pairs = [{"translation": {"de": line[:20], "en": line[20:40]}} for line in lines[1:61]]
        return pairs, ["fields.translation.en=text", "fields.translation.de=text"]
    return [
        {"sentence": text, "label": at % 3, "idx": at} for at, text in enumerate(lines[:60])
    ], []


@pytest.mark.parametrize("task", ["classify", "mrc", "tag", "translate"])
def test_text_tasks_read_hugging_faces_files_as_they_read_json(data, task):
    records, settings = texts_of(data, task)
    write_jsonl("t.jsonl", records)
    write_table("t.parquet", pa.Table.from_pylist(records), rows=25)
    write_table("saved/data-00000-of-00001.arrow", pa.Table.from_pylist(records), "stream", 25)
    write("saved/dataset_info.json", '{\n  "features": {}\n}')
    write("saved/state.json", '{\n  "_data_files": []\n}')
    train_text(task, "data.train=t.jsonl", *settings, output="text")
    scores = run("predict", "text/model", "t.jsonl").stdout
    for path in "t.parquet", "saved":
        train_text(task, f"data.train={path}", *settings, "--fresh")
        assert text_outcome() == text_outcome("text")
        assert run("predict", "out/model", path).stdout == scores
        guessed = run("init", path, "--task", task, status=None).stdout
        expected = run("init", "t.jsonl", "--task", task, status=None).stdout
        kind = "arrow" if path == "saved" else "parquet"
        assert guessed == expected.replace("t.jsonl", path).replace("is jsonl", f"is {kind}")

    run("predict", "out/model", "t.parquet", "--parquet", "scores")
    rows = pyarrow.parquet.read_table("scores").to_pylist()
    if task == "translate":
        assert [row["prediction"] for row in rows] == scores.split("\n")[:-1]
    elif task == "mrc":
        assert rows == objects(scores)
    elif task == "tag":
        found = [json.loads(row["entities"]) for row in rows]
        assert found == [line["entities"] for line in objects(scores)]
    else:
        found = [(row["label"], row["probabilities.2"]) for row in rows]
        assert found == [(row["label"], row["probabilities"]["2"]) for row in objects(scores)]


def test_predict_writes_parquet_with_the_ids_and_nulls_for_bad_records():
    count = 140000
    table = {
        "y": [number % 2 for number in range(count)],
        "key": [None if number == 5 else number + 10**15 for number in range(count)],
        "x": ["bad" if number in (0, 9) else str(number % 13) for number in range(count)],
    }
    write_table("t", table, rows=50000)
    config = config_of({"y": "label", "key": "id", "x": "number"})
    train("data.train=t", "data.max_bad=2", "train.max_steps=50", config=config)
    predict = "predict", "out/model", "t"
    run(*predict, "--parquet", "scores", status=1)
    assert not list(Path().glob("scores*"))
    assert not run(*predict, "data.max_bad=2", "--parquet", "scores").stdout
    scores = pyarrow.parquet.read_table("scores").to_pydict()
    assert list(scores) == ["key", "probability"]
    assert scores["key"] == [
        None if at in (0, 5, 9) else str(key) for at, key in enumerate(table["key"])
    ]
    printed = run(*predict, "data.max_bad=2").stdout.split()
    expected = pa.array([None if text == "nan" else float(text) for text in printed], "float32")
    assert scores["probability"] == expected.to_pylist()


def test_exploded_examples_keep_their_ids_and_each_label_gets_a_column():
    records = requests(200)
    write_jsonl("t.jsonl", records)
    fields = SELECTIONS["explode"][0] | {"items.id": "category, id", "y": "label"}
    counted = "features.seen=count(items.id)"
    train("data.train=t.jsonl", "data.explode=items", counted, config=config_of(fields))
    run("predict", "out/model", "t.jsonl", "data.explode=items", "--parquet", "scores")
    scores = pyarrow.parquet.read_table("scores").to_pydict()
    assert list(scores) == ["items.id", "probability.items.click", "probability.y"]
    assert scores["items.id"] == [item["id"] for record in records for item in record["items"]]


@unsanitized
def test_the_installed_plugin_needs_neither_python_nor_the_build_folder():
    prefix = Path("prefix").resolve()
    variables = {name: value for name, value in os.environ.items() if name != "MAKEFLAGS"}
    subprocess.run(["make", "-sC", ROOT, "install", f"PREFIX={prefix}"], check=True, env=variables)
    linked = subprocess.check_output(["ldd", prefix / "lib/pipeline/pipeline-arrow.so"], text=True)
    assert linked.count(f"{prefix}/lib/pipeline/arrow/") == 3
    assert "python" not in linked.replace(str(prefix), "") and str(ROOT) not in linked
    write_table("t", criteo_table(clicks(100)))
    arguments = "-c", CTR, "data.train=t", "job.output=out", "data.test="
    subprocess.run([prefix / "bin/pipeline", *arguments], check=True, env=os.environ | {"PATH": ""})
    assert summary()["examples"] == 100
