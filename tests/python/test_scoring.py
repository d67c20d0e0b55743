"""`predict` and `evaluate` give what the command line prints, for every task."""

import json
import pickle
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pandas as pd
import pipeline_ml
import polars as pl
import pyarrow as pa
import pytest
from columnar_files import write_jsonl
from program import clicks, run, train, write
from python_jobs import click_table, fit, printed_scores, trained
from texts import evaluate, objects, text_job, train_text


@pytest.fixture
def model():
    train(f"data.train={write('log.tsv', clicks(1500))}")
    with pipeline_ml.load("out/model") as loaded:
        yield loaded


def test_scores_and_metrics_are_the_command_lines(model):
    table, expected = click_table(1500), printed_scores("out", "log.tsv")
    assert (model.task, model.labels) == ("ctr", ("click",))
    reordered = table.select(table.column_names[:0:-1])
    for frame in table.to_pandas(), pl.from_arrow(table), reordered, "log.tsv":
        scores = model.predict(frame)
        assert scores.dtype == np.float32 and np.array_equal(scores, expected)
    assert np.array_equal(model.predict([table[:1], table[:0], table[1:]]), expected)
    assert model.predict(table[:0]).shape == (0,)
    assert model.evaluate(table) == evaluate("out", "log.tsv")


def test_several_labels_and_targets_are_columns():
    frame = pd.DataFrame({"x": range(200)}).eval("seconds = x * 2.5").eval("click = x % 2")
    frame.to_csv("rows.csv", index=False)
    fields = {"x": "number", "seconds": "target", "click": "label"}
    pipeline_ml.train({"fields": fields, "model.type": "mmoe"}, frame)
    model = pipeline_ml.load("out/job")
    assert model.labels == ("seconds", "click") and model.predict(frame[:0]).shape == (0, 2)
    assert np.array_equal(model.predict(frame), printed_scores("out/job", "rows.csv"))


def test_a_bad_record_fails_the_call_or_keeps_its_place(model):
    frame = click_table(1500).to_pandas().astype({"I1": object})
    bad = [0, 1, 511, 512, 900, 1499]
    frame.loc[bad, "I1"] = "many"
    with pytest.raises(pipeline_ml.PipelineError, match='frame: row 0: field I1: "many" is not a'):
        model.predict(frame)
    expected = model.predict(click_table(1500))
    expected[bad] = np.nan
    scores = pipeline_ml.load("out", {"data.max_bad": 6}).predict(frame)
    assert np.array_equal(scores, expected, equal_nan=True)


def test_threads_share_a_model_and_copies_load_it_again(model):
    table = click_table(1500)
    with ThreadPoolExecutor(4) as pool:
        parts = pool.map(model.predict, [table[at : at + 50] for at in range(0, 1500, 50)])
    assert np.array_equal(np.concatenate(list(parts)), model.predict(table))
    assert np.array_equal(pickle.loads(pickle.dumps(model)).predict(table), model.predict(table))
    model.close()
    with pytest.raises(ValueError, match="the model is closed"):
        model.predict(table)


def test_a_model_that_cannot_be_loaded_has_the_programs_message(model):
    write("out/model/model.safetensors", "damaged")
    for path in "nowhere", "out/model":
        with pytest.raises(pipeline_ml.PipelineError) as failure:
            pipeline_ml.load(path)
        assert run("predict", path, status=None).stderr == f"pipeline: {failure.value}\n"


def test_an_override_without_effect_is_reported_once(model):
    lines = []
    model = pipeline_ml.load("out", {"train.epochs": 2}, log=lines.append)
    model.predict(click_table(10)), model.predict(click_table(10))
    assert sum("train.epochs has no effect" in line for line in lines) == 1


WORDS = ["good", "bad", "film", "café", "slow", "plot", "very"]


def sentence(number, length=4):
    return " ".join(WORDS[(number * (at + 2) + at) % 7] for at in range(length))


RECORDS = {
    "classify": lambda n: {"text": sentence(n), "label": ["no", "yes"][n % 2]},
    "mrc": lambda n: {
        "id": f"q{n}",
        "question": sentence(n),
        "context": sentence(n + 1, 12),
        "answers": {"text": [sentence(n + 1, 1)], "answer_start": [0]},
    },
    "translate": lambda n: {"source": sentence(n), "target": sentence(n + 3, 3)},
}


@pytest.mark.parametrize("task", RECORDS)
def test_a_text_task_trains_and_predicts_as_on_a_file(task):
    records = [RECORDS[task](number) for number in range(70)]
    path, table = write_jsonl("rows.jsonl", records), pa.Table.from_pylist(records)
    train_text(task, f"data.train={path}", f"data.dev={path}")
    fit(pl.from_arrow(table), dev=table, arguments=partial(text_job, task))
    assert trained("frames") == trained("out")

    model, printed = pipeline_ml.load("frames"), run("predict", "out", path).stdout
    expected = printed.split("\n")[:-1] if task == "translate" else objects(printed)
    assert len(expected) == 70 and model.predict(table.to_pandas()) == expected
    assert model.predict(table[:0]) == [] and model.labels == ()
    assert model.evaluate(table) == json.loads(run("eval", "out", path).stdout)


def test_a_copy_of_an_ensemble_finds_its_members_from_another_folder(monkeypatch):
    train_text("translate")
    train_text("translate", "job.seed=2", output="second")
    records = [RECORDS["translate"](number) for number in range(5)]
    expected = evaluate("out", write_jsonl("rows.jsonl", records), "answer.ensemble=second")
    pickled = pickle.dumps(pipeline_ml.load("out", {"answer.ensemble": "second"}))
    monkeypatch.chdir("out")
    assert pickle.loads(pickled).evaluate(pa.Table.from_pylist(records)) == expected


def test_a_bad_text_record_keeps_its_place():
    train_text("classify")
    model = pipeline_ml.load("out", {"data.max_bad": 1, "data.max_record": 1024})
    first, missing, last = model.predict(pa.table({"text": ["good", "long " * 999, "bad"]}))
    assert missing is None
    assert [first, last] == model.predict(pa.table({"text": ["good", "bad"]}))
