"""Every kind of column gives the examples that its values give in a text file."""

import datetime as dt
import random
from itertools import pairwise

import numpy as np
import pandas as pd
import pipeline_ml
import polars as pl
import pyarrow as pa
import pytest
from columnar_files import SHARED, TYPED, config_of, requests, requests_table, write_jsonl
from pipeline_ml import _pandas
from program import run
from python_jobs import printed_scores, trained

SETTINGS = ["model.type=fm", "job.device=cpu", "job.threads=1", "train.batch_size=8"]


def assert_alike(frames, path, fields, *settings):
    """Any difference in a key or a number changes the weights."""
    config, settings = config_of(fields), [*SETTINGS, *settings]
    run("-c", config, f"data.train={path}", "job.output=file", "--fresh", *settings)
    scores, model = printed_scores("file", path), pipeline_ml.load("file")
    for frame in frames:
        pipeline_ml.train(config, frame, overrides=settings, fresh=True)
        assert trained("out/job") == trained("file")
        assert np.array_equal(model.predict(frame), scores)


def test_each_arrow_type():
    table, record = {"y": [1, 0]}, {"y": 1}
    for number, (value, kind, text) in enumerate(TYPED):
        table[f"c{number}"], record[f"c{number}"] = pa.array([value, None], kind), text
    fields = {
        name: "categories" if isinstance(record[name], list) else "category" for name in record
    }
    path = write_jsonl("rows.jsonl", [record, {"y": 0}])
    assert_alike([pa.table(table)], path, fields | {"y": "label"})


def test_pandas_columns_give_what_to_csv_writes():
    times = pd.to_datetime(["2026-01-31 12:00:01", None, "2026-02-01 08:00:02", None])
    frame = pd.DataFrame(
        {
            "y": [True, False, False, True],
            "id_with_nan": [1005, np.nan, 7, 1005],
            "nullable": pd.array([1, None, 2**60 + 1, 1], "Int64"),
            "objects": pd.Series(["a", None, np.nan, "NA"], dtype=object),
            "mixed": pd.Series([1005, "a", None, 2.5], dtype=object),
            "huge": pd.Series([2**70, 1, None, 2**70], dtype=object),
            "text": pd.array(["é", pd.NA, "", " padded "], "string"),
            "categorical": pd.Categorical(["b", None, "a", "b"], ["unused", "a", "b"]),
            "mixed_categories": pd.Categorical([1, "a", None, 1]),
            "bins": pd.cut([1, 5, 9, np.nan], [0, 4, 10]),
            "month": times.to_period("M"),
            "at": times,
            "day": [dt.date(2026, 1, 2), None, dt.date(2026, 1, 3), pd.NaT],
            "sparse": pd.arrays.SparseArray([0, 0, 3, 0]),
            "nothing": None,
            7: ["x", "y", "x", "z"],
            "price": np.array([0.1, np.nan, -3, 1e30], np.float32),
            "unused": [object(), 1j, {}, [1]],
        }
    ).rename_axis("serial")
    frame.to_csv("rows.csv")
    fields = {str(name): "category" for name in ["serial", *frame.columns[:-1]]}
    frames = [frame, frame.set_index(["text", "at"], append=True), frame.reset_index()]
    frames.append(frame.reset_index().set_index("serial", drop=False))
    assert_alike(frames, "rows.csv", fields | {"y": "label", "price": "number"})


@pytest.mark.parametrize("seed", range(4))
def test_python_strings_are_copied_as_pyarrow_copies_them(seed, monkeypatch):
    monkeypatch.setattr(_pandas, "BLOCK_ROWS", 37)
    generator = random.Random(seed)
    kinds = ["", "a", "é", "\0", "猫", "😀", None, float("nan"), pd.NA, pd.NaT]
    cells = [
        cell * generator.choice([1, 1, 7, 400]) if isinstance(cell, str) else cell
        for cell in generator.choices(kinds, k=1000)
    ]
    frame = pd.DataFrame({"a": cells, "b": cells[::-1]}, dtype=object)[seed :: seed + 1]
    for given in frame, frame.astype("string[python]"):
        for name, column in zip(frame, _pandas.to_arrow(given).columns, strict=True):
            column.validate(full=True)
            assert column.num_chunks > 1
            assert column.to_pylist() == pa.array(frame[name], from_pandas=True).to_pylist()
    for last, text in (1.5, b"1.5"), ("\udcff", b"\xed\xb3\xbf"):
        mixed = pd.DataFrame({"a": [*cells, last]}, dtype=object)
        assert _pandas.to_arrow(mixed)["a"][-1].as_py() == text


def test_polars_columns_give_what_write_csv_writes():
    words = ["", None, "NA", "8 bytes.", "nine byte", "twelve bytes", "thirteen byte", " 7.0"]
    frame = pl.DataFrame(
        {
            "y": [0, 1] * 4,
            "view": words,
            "categorical": pl.Series(words, dtype=pl.Categorical),
            "enum": pl.Series(["b", "a", None, "b"] * 2, dtype=pl.Enum(["a", "b"])),
            "day": [dt.date(2026, 1, 2), None] * 4,
            "nothing": [None] * 8,
            "price": [0.25, None, float("nan"), -1.0] * 2,
        }
    )
    frame.write_csv("rows.csv")
    frames = [frame, pl.concat([frame[:3], frame[3:]], rechunk=False)]
    frames.append(pl.concat([frame, frame, frame], rechunk=True)[8:16])
    fields = dict.fromkeys(frame.columns, "category") | {"y": "label", "price": "number"}
    assert_alike(frames, "rows.csv", fields)


@pytest.mark.parametrize("seed", range(3))
def test_nested_columns_in_random_slices_and_chunks(seed):
    generator, records = random.Random(seed), requests(700)
    first = generator.randrange(1, 60)
    cuts = [first, *sorted(generator.choices(range(first, 690), k=6)), 690]
    table = requests_table(records)
    chunks = pa.concat_tables(table[start:end] for start, end in pairwise(cuts))
    frames = [chunks, pl.from_arrow(table.drop_columns("extra"))[first:690]]
    frames.append(table.drop_columns("extra").to_pandas()[first:690])
    frames.append(pa.chunked_array([table.to_struct_array().combine_chunks()[first:690]]))
    fields = {name: role for name, role in SHARED.items() if not name.startswith("extra")}
    fields |= {"items.click": "label", "items.id": "category", "items.price": "number"}
    path = write_jsonl("rows.jsonl", records[first:690])
    assert_alike(frames, path, fields, "data.explode=items")


def test_a_column_that_cannot_be_a_feature_matters_only_if_a_field_names_it():
    spans = pa.array([(1, 2, 3), None], pa.month_day_nano_interval())
    frame = pa.table({"y": [0, 1], "x": [1, 2], "span": spans})
    fields = {"y": "label", "x": "number"}
    assert pipeline_ml.train({"fields": fields}, frame)["examples"] == 2
    with pytest.raises(pipeline_ml.PipelineError, match="frame: column span: it is an interval"):
        pipeline_ml.train({"fields": fields | {"span": "category"}}, frame, fresh=True)
