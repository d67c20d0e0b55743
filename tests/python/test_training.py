"""A frame trains the model that the same rows in a file do."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd
import pipeline_ml
import polars as pl
import pyarrow as pa
import pytest
from containers import recordio
from emulation import ON_CUDA, needs_emulator
from program import CTR, clicks, run, summary, train, weights, write
from python_jobs import click_table, fit, trained

from tools.kafka.registry import Registry

LIBRARIES = {
    "arrow": lambda table: table,
    "pandas": lambda table: table.to_pandas(),
    "polars": pl.from_arrow,
    "reader": lambda table: table.to_reader(max_chunksize=77),
}
CONFIG = {
    "job": {"output": Path("dict"), "threads": 2, "device": "cpu"},
    "data": {"train": ["a.tsv", "b.tsv"], "test": None},
    "fields": {"click": "label", "I1..I13": "number", "C1..C26": ["category"]},
    "model": {"type": "wide_deep", "hidden": [12, 5], "bucket_numbers": True, "embedding_dim": 4},
    "train.batch_size": 32,
}


@pytest.mark.parametrize("library", LIBRARIES)
def test_epochs_shuffling_dev_and_test_give_the_bits_of_files(library):
    parts = {"train": (1500,), "dev": (300, "--seed", 2), "test": (300, "--seed", 3)}
    files = [f"data.{name}={write(name, clicks(*flags))}" for name, flags in parts.items()]
    frames = {name: LIBRARIES[library](click_table(*flags)) for name, flags in parts.items()}
    settings = "train.epochs=3", "train.shuffle=true", "train.eval_every=40"
    train(*files, *settings)
    report = fit(frames.pop("train"), *settings, **frames)
    assert report == summary("frames") and report["examples"] == 4500 and report["test"]["auc"]
    assert trained("frames") == trained("out")


@pytest.mark.parametrize(
    "setting", ["data.dev_share=0.2", "data.where=I2 > 1", "features.seen=count(C1)"]
)
def test_stages_of_the_loader_treat_a_frame_as_a_file(setting):
    train(f"data.train={write('log.tsv', clicks(1500))}", setting)
    fit(click_table(1500), setting)
    assert trained("frames") == trained("out")


@needs_emulator
def test_cuda_gives_the_bits_of_the_program():
    train(f"data.train={write('log.tsv', clicks(64))}", *ON_CUDA)
    fit(click_table(64), *ON_CUDA)
    assert trained("frames") == trained("out")
    scores = pipeline_ml.load("frames", ON_CUDA).predict(click_table(64))
    assert scores == pytest.approx(pipeline_ml.load("frames").predict(click_table(64)), abs=1e-5)


def test_a_config_may_be_a_path_a_text_or_a_dict_and_may_name_its_own_inputs():
    write("a.tsv", clicks(300)), write("b.tsv", clicks(200, "--seed", 2))
    inputs = "data.train=a.tsv", "data.train=b.tsv"
    train(*inputs)
    fit(None, *inputs, output="path")
    pipeline_ml.train(CONFIG)
    overrides = {key: CONFIG[key] for key in ("data", "model", "train.batch_size")}
    pipeline_ml.train(CTR.read_text(), overrides={**overrides, "job.output": "text"})
    fit([click_table(300), Path("b.tsv")], output="mixed")
    fit("pipe:cat a.tsv b.tsv", output="pipe")
    for output in "path", "dict", "text", "mixed", "pipe":
        assert trained(output) == trained("out"), output


def test_a_dict_may_have_challengers():
    text = CTR.read_text() + "[challenger twin]\n[challenger wider]\nmodel.hidden = 16,8\n"
    log = write("log.tsv", clicks(500))
    train(f"data.train={log}", f"data.test={log}", config=write("job.conf", text))
    table, expected = click_table(500), summary()["challengers"]
    for more in (
        {"challenger twin": {}, "challenger wider": {"model.hidden": [16, 8]}},
        {"challenger": {"twin": {}}, "challenger.wider.model.hidden": "16,8"},
    ):
        for config, overrides in (CONFIG | more, None), (CONFIG, more):
            report = pipeline_ml.train(config, table, test=table, overrides=overrides, fresh=True)
            assert list(expected) == ["twin", "wider"] and report["challengers"] == expected


@pytest.mark.parametrize("shuffle", ["false", "true"])
def test_a_job_resumes_on_an_equal_frame_of_any_layout(shuffle):
    table, settings = click_table(1500), ["train.epochs=2", f"train.shuffle={shuffle}"]
    fit(table, *settings, output="whole")
    layouts = [LIBRARIES[name] for name in ("arrow", "polars", "reader", "polars", "arrow")]
    for layout, steps in zip(layouts, [3, 20, 46, 47, 60], strict=True):
        assert fit(layout(table), *settings, f"train.max_steps={steps}")["steps"] == steps
    fit(table, *settings)
    assert trained("frames") == trained("whole")
    lines = []
    fit(table, *settings, log=lines.append)
    assert any("nothing new to train on" in line for line in lines)


def test_another_frame_is_never_taken_for_the_trained_one():
    frame = click_table(400).to_pandas()
    fit(frame)
    edited = frame.copy()
    edited.loc[250, "C7"] = "other"
    others = edited, frame[::-1], frame[:-1], frame.rename(columns={"C1": "C2", "C2": "C1"})
    for other in others:
        with pytest.raises(pipeline_ml.UsageError, match="none of its inputs") as refusal:
            fit(other)
        assert "continue_=True" in refusal.value.hint and "fresh=True" in refusal.value.hint
    assert fit(edited, continue_=True)["examples"] == 800
    assert fit([frame, edited, frame[:100]])["examples"] == 900
    assert fit(edited, fresh=True)["examples"] == 400


@pytest.mark.parametrize(
    "values",
    [
        ([[1], [2, 3]], [[1, 2], [3]]),
        ([[], [1]], [None, [1]]),
        ([{"a": 1, "b": 2}] * 2, [{"a": 2, "b": 1}] * 2),
        ([0, 1], [None, 1]),
        ([0.5, 1.5], [0.5, 2.5]),
        ([True, False], [False, True]),
        (pa.array([1, 2], pa.timestamp("s")), pa.array([1, 2], pa.timestamp("ms"))),
        (pa.array([-1, 1]), pa.array([2**64 - 1, 1], pa.uint64())),
        tuple(pa.array(texts).dictionary_encode() for texts in (["a", "b"], ["b", "a"])),
    ],
)
def test_frames_that_differ_in_values_of_any_type_are_different_inputs(values):
    first, second = (pa.table({"y": [0, 1], "x": [1, 2], "other": column}) for column in values)
    config = {"fields": {"y": "label", "x": "number"}, "model.type": "linear"}
    pipeline_ml.train(config, first)
    with pytest.raises(pipeline_ml.UsageError, match="none of its inputs"):
        pipeline_ml.train(config, second)


def test_the_name_of_a_frame_in_checkpoints_stays_the_same():
    frame = pa.table({"y": [0, 1], "x": [1.5, None], "tags": [["a"], []]})
    pipeline_ml.train({"fields": {"y": "label", "x": "number"}}, frame)
    assert "frame:97e77a33d19b1afe" in Path("out/job/checkpoints/step_1/state.json").read_text()


def test_a_job_rolls_back_to_a_checkpoint():
    table = click_table(640)
    fit(table, "train.save_every=5", "train.keep_last=9")
    before = weights("frames")
    rolled = fit(table, "train.max_steps=12", from_checkpoint="frames/checkpoints/step_10")
    assert rolled["steps"] == 12 and weights("frames") != before


def test_jobs_in_several_threads_keep_their_own_bits_and_logs():
    def fit_seed(seed):
        lines = []
        fit(click_table(600), f"job.seed={seed}", output=f"job{seed}", log=lines.append)
        return "\n".join(lines)

    with ThreadPoolExecutor(3) as pool:
        logs = list(pool.map(fit_seed, range(3)))
    for seed, log in enumerate(logs):
        assert [f"job{other}/" in log for other in range(3)] == [seed == n for n in range(3)]
        fit(click_table(600), f"job.seed={seed}", fresh=True)
        assert trained("frames") == trained(f"job{seed}")


def test_a_job_does_not_inherit_an_earlier_jobs_schema_registry(tally):
    def fit_messages(registry, names):
        """The one message is a 1 and a 0, in Avro."""
        fields = [{"name": name, "type": "int"} for name in names]
        number = registry.register({"type": "record", "name": "Row", "fields": fields})
        path = write("messages", recordio("go-none", [b"\0" + number.to_bytes(4) + b"\2\0"]))
        overrides = {"data.registry": registry.url, "registry.timeout": "5s"}
        return pipeline_ml.train(tally, path, overrides=overrides, fresh=True)["train"]

    with Registry() as first, Registry() as second, Registry("user:password") as locked:
        assert fit_messages(first, ["click", "serial"]) != fit_messages(second, ["serial", "click"])
        with pytest.raises(pipeline_ml.PipelineError, match="401") as failure:
            fit_messages(locked, ["click", "serial"])
        assert "registry.timeout" not in failure.value.hint


def test_the_log_goes_to_pythons_stderr_with_each_jobs_warnings(capsys):
    frame = click_table(100).drop_columns("C3").append_column("\x1b[2J", pa.array([1] * 100))
    for _ in range(2):
        fit(frame, "data.separator=;", fresh=True)
        log = capsys.readouterr().err
        assert "training wide_deep on" in log and "data.separator has no effect" in log
        assert log.count("field C3 has no column in a frame") == 1
        assert "\\x1b[2J" in log and "\x1b" not in log
    fit(frame, fresh=True, log=None)
    assert capsys.readouterr() == ("", "")


def test_a_bad_record_is_named_by_its_row_in_the_frame():
    frame = click_table(900).to_pandas()
    frame.loc[700, "click"] = 7
    table = pa.Table.from_pandas(frame)
    with pytest.raises(pipeline_ml.PipelineError) as failure:
        fit(pa.Table.from_batches(table.to_batches(300)))
    assert failure.value.message.startswith('frame: row 700: field click: "7" is not a label')
    assert "data.max_bad" in failure.value.hint and not isinstance(failure.value, ValueError)
    assert str(pickle.loads(pickle.dumps(failure.value))) == str(failure.value)
    with pytest.raises(pipeline_ml.PipelineError, match=r"^test\[1\]: row 700"):
        fit(frame[:50], test=[frame[50:99], frame], fresh=True)
    assert fit(frame, "data.max_bad=1", fresh=True)["bad_records"] == 1
    assert "frame: row 700" in Path("frames/rejects.jsonl").read_text()


def test_a_wrong_config_has_the_programs_message():
    path = write("job.conf", "[train]\nepohcs = 2\n")
    with pytest.raises(pipeline_ml.UsageError) as failure:
        pipeline_ml.train(path, click_table(10))
    assert run("-c", path, status=2).stderr == f"pipeline: {failure.value}\n"


def failing_stream():
    def batches():
        yield from click_table(10).to_batches()
        raise OSError("the database has gone")

    return pa.RecordBatchReader.from_batches(click_table(10).schema, batches())


@pytest.mark.parametrize(
    ("frame", "options", "kind", "message"),
    [
        ({"click": [1]}, {}, TypeError, "frame is of type dict"),
        (pd.Series([1, "a"]), {}, TypeError, "frame is of type Series"),
        ([], {}, ValueError, "frame is an empty list"),
        (pl.Series([1]), {}, pipeline_ml.UsageError, "a single column"),
        (
            pa.chunked_array([[{"click": 1}, None]]),
            {},
            pipeline_ml.PipelineError,
            "null as a whole",
        ),
        (pd.DataFrame({"click": []}), {}, pipeline_ml.PipelineError, "frame has no rows"),
        (pa.table({"a": [1]}), {}, pipeline_ml.PipelineError, "none of its columns is a feature"),
        (failing_stream, {}, pipeline_ml.PipelineError, "cannot read frame.*database has gone"),
        ("frame:12", {}, pipeline_ml.UsageError, "names a frame"),
        ("none.tsv", {}, pipeline_ml.PipelineError, "none.tsv"),
        ("a\0b", {}, ValueError, "NUL"),
        (None, {"overrides": {"dist.trainers": 2}}, pipeline_ml.UsageError, "is one process"),
        (None, {"overrides": {"epochs": 2}}, ValueError, "'epochs' is neither"),
        (None, {"overrides": {"train.epochs": {2}}}, TypeError, "train.epochs cannot be a set"),
        (None, {"fresh": True, "continue_": True}, pipeline_ml.UsageError, "cannot go with"),
        ("a", {"overrides": ["data.train=b"]}, pipeline_ml.UsageError, "both `frame` and"),
    ],
)
def test_wrong_arguments_are_refused_by_name(frame, options, kind, message):
    with pytest.raises(kind, match=message):
        pipeline_ml.train(CTR, frame() if callable(frame) else frame, **options)
