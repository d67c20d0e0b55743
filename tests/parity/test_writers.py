"""Random tables, written by other programs in each of their dialects, give the same examples."""

import csv
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow
import pyarrow.csv
import pytest
from program import run, write
from sklearn.datasets import dump_svmlight_file
from tables import COLUMNS, FIELDS, LIST_FIELDS, SEEDS, check_table, random_table
from texts import lines_of, objects

PANDAS = {
    "plain": {},
    "index": {"index": True},
    "no header": {"header": False},
    "tabs": {"sep": "\t"},
    "pipes": {"sep": "|"},
    "spaces": {"sep": " ", "na_rep": "NA"},
    "german": {"sep": ";", "decimal": ","},
    "excel": {"encoding": "utf-8-sig", "lineterminator": "\r\n"},
    "utf-16": {"encoding": "utf-16", "sep": "\t"},
    "quote all": {"quoting": csv.QUOTE_ALL},
    "quote text": {"quoting": csv.QUOTE_NONNUMERIC, "header": False},
    "exponents": {"float_format": "%.18e"},
    "null": {"na_rep": "NULL"},
}
PANDAS_ESCAPES = {
    "no doubling": {"doublequote": False},
    "no quotes": {"quoting": csv.QUOTE_NONE},
    "no quotes, tabs": {"quoting": csv.QUOTE_NONE, "sep": "\t"},
}


@pytest.mark.parametrize("dialect", PANDAS)
def test_pandas_csv(dialect):
    for seed in SEEDS:
        rows = random_table(seed)
        pd.DataFrame(rows).to_csv("table", **{"index": False, **PANDAS[dialect]})
        check_table("table", rows)


@pytest.mark.parametrize("dialect", PANDAS_ESCAPES)
def test_pandas_csv_with_backslashes(dialect):
    for seed in SEEDS:
        rows = random_table(seed)
        pd.DataFrame(rows).to_csv("table", index=False, escapechar="\\", **PANDAS_ESCAPES[dialect])
        check_table("table", rows, ["data.escape=everywhere"])


@pytest.mark.parametrize("cell", [list, tuple, np.array, json.dumps])
def test_pandas_lists(cell):
    for seed in SEEDS:
        rows = random_table(seed, lists=True)
        frame = pd.DataFrame(rows)
        for column in ("tags", "vector"):
            frame[column] = frame[column].map(cell)
        frame.to_csv("table", index=False)
        check_table("table", rows)


@pytest.mark.parametrize("options", [{"lines": True}, {}, {"indent": 2}, {"force_ascii": False}])
def test_pandas_json(options):
    for seed in SEEDS:
        rows = random_table(seed, lists=True)
        pd.DataFrame(rows).to_json("table", orient="records", **options)
        check_table("table", rows)


def test_pandas_nested_columns():
    for seed in SEEDS:
        rows = random_table(seed)
        nested = [{"click": row["click"], "a": {k: row[k] for k in COLUMNS[1:]}} for row in rows]
        pd.DataFrame(nested).to_csv("table", index=False)
        config = write("nested.conf", FIELDS.replace("\n", "\na.").replace("a.click", "click")[:-2])
        shown = run("inspect", "-c", config, "-n", 999, "data.train=table").stdout
        assert [row["a.city"] for row in objects(shown)] == [row["city"] for row in rows]


@pytest.mark.parametrize("delimiter", [",", " ", "\t"])
@pytest.mark.parametrize("has_header", [False, True])
def test_numpy(delimiter, has_header):
    for seed in SEEDS:
        rows = [row | {"city": str(row["user"] or 0)} for row in random_table(seed)]
        numbers = np.array([list(row.values()) for row in rows], dtype=float)
        header = delimiter.join(COLUMNS) * has_header
        np.savetxt("table", numbers, delimiter=delimiter, header=header)
        check_table("table", rows)


@pytest.mark.parametrize("delimiter", [",", "\t", ";"])
def test_pyarrow(delimiter):
    for seed in SEEDS:
        rows = random_table(seed)
        options = pyarrow.csv.WriteOptions(delimiter=delimiter)
        pyarrow.csv.write_csv(pyarrow.Table.from_pylist(rows), "table", options)
        check_table("table", rows)


@pytest.mark.parametrize(
    ("options", "stated"),
    [("", []), (", delimiter '|'", []), (r", escape '\'", ["data.escape=backslash"])],
)
def test_duckdb(options, stated):
    for seed in SEEDS:
        rows = random_table(seed, lists=True)
        write("rows.json", lines_of(rows))
        query = f"copy (from read_json('rows.json')) to 'table' (format csv{options})"
        subprocess.run([Path(sys.executable).parent / "duckdb", "-c", query], check=True)
        check_table("table", rows, stated, LIST_FIELDS.replace("categories", "categories ,"))


@pytest.mark.parametrize("options", [{}, {"comment": "made for a test"}, {"query_id": range(20)}])
def test_scikit_learns_libsvm(options):
    chance = np.random.default_rng(1)
    values = chance.integers(1, 99, (20, 6)) / 4 * (chance.random((20, 6)) < 0.5)
    values[:, 0] = 2
    labels = chance.choice([-1, 1], 20)
    dump_svmlight_file(values, labels, "table", **options)
    config = write("sparse.conf", "[fields]\nclick = label\nfeatures = categories\n")
    found = objects(run("inspect", "-c", config, "-n", 99, "data.train=table").stdout)
    assert [row["click"] for row in found] == list(labels > 0)
    for row, written in zip(found, values, strict=True):
        pairs = [item if isinstance(item, list) else [item, 1] for item in row["features"]]
        assert dict(pairs) == {str(i): value for i, value in enumerate(written) if value}


def test_the_check_fails_for_a_changed_value():
    rows = random_table(0)
    pd.DataFrame(rows).to_csv("table", index=False)
    rows[3]["city"] = "elsewhere"
    with pytest.raises(AssertionError):
        check_table("table", rows)
