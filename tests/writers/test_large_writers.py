"""Random tables from the writers that take too long to install for every CI run."""

import glob
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import datasets
import polars as pl
import pytest
from program import write
from pyspark.sql import SparkSession, functions
from tables import SEEDS, check_table, random_table
from texts import lines_of, windows

SCHEMA = "click int, price double, user bigint, city string"


@pytest.fixture(scope="module")
def postgres():
    """Runs a query in single-user mode, which opens no socket. Postgres refuses to run as root."""
    programs = Path(max(glob.glob("/usr/lib/postgresql/*/bin")))
    folder = Path(tempfile.mkdtemp())
    folder.chmod(0o777)
    options = {"cwd": folder, "user": "nobody" if os.getuid() == 0 else None, "check": True}
    create = [programs / "initdb", "-E", "UTF8", "--no-locale", "--no-sync", "data"]
    subprocess.run(create, capture_output=True, **options)

    def export(rows, style):
        columns = 'click int, price float8, "user" bigint, city text, tags text[], vector float8[]'
        records = f"json_to_recordset($j$[{lines_of(rows).strip().replace(chr(10), ',')}]$j$)"
        query = f"copy (select * from {records} as t({columns})) to '{folder}/out' {style};\n"
        (folder / "out").unlink(missing_ok=True)
        command = [programs / "postgres", "--single", "-D", "data", "postgres"]
        subprocess.run(command, input=query.encode(), capture_output=True, **options)
        return folder / "out"

    yield export
    shutil.rmtree(folder)


@pytest.mark.parametrize(
    ("style", "stated"),
    [
        ("", ["data.escape=everywhere", "data.quotes=false"]),
        ("csv header", []),
        ("csv", []),
        ("csv header delimiter ';' force quote *", []),
    ],
)
def test_postgres(postgres, style, stated):
    for seed in SEEDS:
        rows = random_table(seed, lists=True)
        check_table(postgres(rows, style), rows, stated)


@pytest.mark.parametrize(
    ("call", "stated", "without"),
    [
        ("write.csv(t, f)", [], ""),
        ("write.csv(t, f, row.names = FALSE)", [], ""),
        ("write.csv2(t, f)", [], ""),
        ("write.table(t, f)", [], "\\"),
        ("write.table(t, f, sep = '\\t')", [], "\\"),
        ("write.table(t, f, sep = '\\t', quote = FALSE)", [], '\t\n"\\'),
    ],
)
def test_r(call, stated, without):
    """write.table escapes a quote with a backslash, and leaves a backslash as it is."""
    for seed in SEEDS:
        rows = random_table(seed, without=without)
        pl.DataFrame(rows).write_csv("rows.csv")
        script = f"t <- read.csv('rows.csv', na.strings = ''); f <- 'table'; {call}"
        subprocess.run(
            ["Rscript", "-e", script], check=True, env=os.environ | {"LC_ALL": "C.UTF-8"}
        )
        check_table("table", rows, stated)


@pytest.fixture(scope="module")
def spark():
    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
    builder = SparkSession.builder.master("local[1]").config("spark.ui.enabled", "false")
    session = builder.config("spark.driver.host", "127.0.0.1").getOrCreate()
    yield session
    session.stop()


@pytest.mark.parametrize(
    "options", [{}, {"header": True}, {"sep": "\t"}, {"quoteAll": True}, {"compression": "gzip"}]
)
def test_spark(spark, options):
    for seed in SEEDS:
        rows = random_table(seed, lists=True)
        source = write(f"rows{seed}.json", lines_of(rows)).resolve()
        frame = spark.read.json(str(source), f"{SCHEMA}, tags array<string>, vector array<double>")
        for column in ("tags", "vector"):
            frame = frame.withColumn(column, functions.to_json(column))
        frame.write.csv(str(Path("parts").resolve()), mode="overwrite", **options)
        check_table("parts", rows, ["data.escape=backslash"])


def test_polars():
    for seed in SEEDS:
        rows = random_table(seed)
        pl.DataFrame(rows).write_csv("table")
        check_table("table", rows)


@pytest.mark.parametrize("export", ["to_csv", "to_json"])
def test_datasets_tables(export):
    for seed in SEEDS:
        rows = random_table(seed, lists=True)
        getattr(datasets.Dataset.from_list(rows), export)("table")
        check_table("table", rows)


@pytest.mark.parametrize("export", ["to_csv", "to_json"])
@pytest.mark.parametrize("is_flat", [False, True])
def test_datasets_questions(export, is_flat):
    context = 'Ann\'s cat, "Tom", sat in Lima'
    answers = [[], ["Lima"], ["Ann's cat", "cat"], ['"Tom"']]
    rows = [
        {
            "id": str(i),
            "question": "who or where",
            "context": context,
            "answers": {"text": texts, "answer_start": [context.index(text) for text in texts]},
        }
        for i, texts in enumerate(answers)
    ]
    write("plain.jsonl", lines_of(rows))
    exported = datasets.Dataset.from_list(rows)
    getattr(exported.flatten() if is_flat else exported, export)("table")
    expected = windows("mrc", "data.train=plain.jsonl")
    assert sum(window["start"] > 0 for window in expected) == 3
    assert windows("mrc", "data.train=table") == expected
