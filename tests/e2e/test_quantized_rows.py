"""publish.precision. The oracle is the job's fp32 model, with its rows rounded in Python."""

import json
import shutil
import struct
import subprocess
import sys
from array import array
from pathlib import Path

import pytest
from cases import marked_cases
from emulation import ON_CUDA, needs_emulator
from fuzz import tiny
from program import BUILD, ROOT, Running, clicks, job, outcome, run, train, write
from publishing import EVICTING, link, links, publish_in_turns
from web import fetch, metrics_of, serving, url_in

ROWS = "data.train=synth:640,ids=200"
INT8 = "publish.precision=int8"


def as_type(code, value):
    return struct.unpack(code, struct.pack(code, value))[0]


def as_bytes(vector):
    largest = max(map(abs, vector))
    bits = struct.unpack("H", struct.pack("e", as_type("f", largest / 127)))[0]
    scales = struct.unpack("2e", struct.pack("2H", bits, bits + 1))
    scale = next(scale for scale in scales if scale * 127 >= largest)
    return [round(as_type("f", weight / scale)) * scale if scale else 0 for weight in vector]


def edit_rows(model, change, to="edited"):
    """Copies an fp32 model. `change` gets each vector of its tables, and the tensor's name."""
    shutil.rmtree(to, ignore_errors=True)
    shutil.copytree(model, to, ignore=shutil.ignore_patterns("checksums.json"))
    header, data = tiny.split_tensors(Path(to, "model.safetensors").read_bytes())
    data = bytearray(data)
    for name, entry in header.items():
        if "table" in name and entry["dtype"] == "F32":
            span, width = slice(*entry["data_offsets"]), entry["shape"][1]
            flat = array("f", data[span])
            vectors = (change(flat[at : at + width], name) for at in range(0, len(flat), width))
            data[span] = array("f", [weight for vector in vectors for weight in vector]).tobytes()
    write(f"{to}/model.safetensors", tiny.join_tensors(header, bytes(data)))
    return to


def rounded(precision, model="out/model"):
    def change(vector, name):
        if precision == "int8" and name.endswith("embedding"):
            return as_bytes(vector)
        return vector if precision == "fp32" else [as_type("e", weight) for weight in vector]

    return edit_rows(model, change)


def request():
    return clicks(60, "--seed", 5) + run("synth", "--rows", 5, "--seed", 6).stdout


def predicted(model, *settings):
    return run("predict", model, "job.device=cpu", *settings, stdin=request()).stdout


def types_in(folder):
    header, _ = tiny.split_tensors(Path(folder, "model.safetensors").read_bytes())
    return {name: entry["dtype"] for name, entry in header.items() if name.startswith("table.")}


SHAPES = {
    "wide_deep": ("int8", []),
    "fp16": ("fp16", ["model.embedding_dim=5"]),
    "linear": ("int8", ["model.type=linear"]),
    "deepfm": ("int8", ["model.type=deepfm", "model.embedding_dim=17"]),
    "tables": ("int8", ["model.type=dcn2", "model.field_dim=C1:3", "model.cross=C2*C3"]),
    "features": ("int8", ["model.type=din", "features.liked=history(C3, C4, 2)"]),
}


@pytest.mark.parametrize(("precision", "shape"), marked_cases(SHAPES))
def test_a_finished_job_publishes_a_small_copy_of_its_model(precision, shape):
    log = train(ROWS, f"publish.precision={precision}", *shape).stderr
    assert f"the model with {precision} rows is in out/published" in log
    assert len(links()) == 1
    assert predicted("out/published") == predicted(rounded(precision)) != predicted("out/model")


def test_a_server_that_is_pinned_to_the_small_copy_stays_at_it():
    train(ROWS, INT8)
    (version,) = links()
    with serving(f"serve.pin={version}") as server:
        before = fetch(server.url, "/score", request()).text
        assert metrics_of(server.url)["pipeline_model_version"] == version
        train(ROWS, INT8, "train.epochs=2")
        assert fetch(server.url, "/score", request()).text == before != predicted("out/published")


def test_each_label_has_a_wide_weight():
    config = write("two.conf", "[fields]\nclick = label\nbuy = label\nuser = category\n")
    rows = write("rows", "".join(f"{i % 2},{i % 3 // 2},u{i % 7}\n" for i in range(99)))
    train(f"data.train={rows}", INT8, config=config)
    found, expected = (run("predict", at, rows).stdout for at in ("out/published", rounded("int8")))
    assert found == expected != run("predict", "out/model", rows).stdout


def test_training_and_checkpoints_are_as_without_the_option():
    train(ROWS, "publish.every=10ms", output="plain")
    train(ROWS, "publish.every=10ms", INT8)
    assert outcome() == outcome("plain")
    for folder in [*Path("plain/published").iterdir(), Path("out/model")]:
        described = json.loads((folder / "model.json").read_text())
        assert described["version"] == 1 and "row_precision" not in described
    for version in links():
        described = json.loads((link(version) / "model.json").read_text())
        assert (described["version"], described["row_precision"]) == (2, "int8")
    assert types_in(link(links("base")[0])) == {
        "table.keys": "I64",
        "table.wide": "F16",
        "table.embedding": "I8",
        "table.embedding_scale": "F16",
    }


def test_a_job_that_had_finished_gets_the_copy_and_loses_it_with_the_option():
    train(ROWS)
    for precision in "int8", "fp16":
        train(ROWS, f"publish.precision={precision}")
        assert len(links()) == 1 and predicted("out/published") == predicted(rounded(precision))
    rows = write("rows", request())
    assert run("eval", "out/published", rows).stdout == run("eval", rounded("fp16"), rows).stdout
    train(ROWS)
    assert not Path("out/published").exists()


@pytest.mark.tsan
def test_a_server_follows_deltas_and_a_change_of_precision_at_a_restart():
    with Running("serve", "out", "--listen", "127.0.0.1:0") as server:
        url = url_in(server)
        for restart, precision in enumerate(["int8", "fp32", "fp16", "int8"]):
            publish_in_turns(3, f"publish.precision={precision}", seed=10 * restart)
            assert links()[-1] in links("delta")
            server.until(lambda: metrics_of(url).get("pipeline_model_version") == links()[-1])
            assert fetch(url, "/score", request()).text == predicted(rounded(precision))
        assert "broken" not in server.log
        server.stop()


def test_a_later_base_equals_the_deltas_that_it_replaces():
    with Running(*job("data.train=synth:1G,ids=200,churn=99", INT8, *EVICTING)) as trainer:
        first = trainer.until(links)[0]
        trainer.until(lambda: links("delta")[-1:] > links("base")[-1:] > [first])
        trainer.stop()
    assert predicted("out/published") == predicted(rounded("int8"))


@pytest.mark.distributed
@pytest.mark.parametrize("every", ["10ms", ""])
@pytest.mark.parametrize("mode", ["dist.backend=zmq", "dist.mode=async"])
def test_several_processes_publish_quantized_rows(mode, every):
    settings = [mode, "--trainers", 2, "dist.servers=2", f"publish.every={every}", INT8]
    if every:
        with Running(*job("data.train=synth:1G,ids=200", *settings)) as leader:
            leader.until(lambda: links("delta"))
            leader.stop()
    else:
        train(ROWS, *settings)
    assert predicted("out/published") == predicted(rounded("int8"))


@pytest.mark.cuda
@needs_emulator
def test_a_gpu_scores_with_the_table_on_the_host_or_on_the_device():
    publish_in_turns(2, INT8)
    rows = clicks(8, "--seed", 1)
    expected = run("predict", rounded("int8"), *ON_CUDA, stdin=rows).stdout
    for placement in "host", "device":
        settings = *ON_CUDA, f"table.placement={placement}"
        assert run("predict", "out/published", *settings, stdin=rows).stdout == expected


@pytest.mark.skipif(BUILD != ROOT / "build", reason="Python cannot load a sanitized library")
def test_libpipeline_reads_quantized_rows():
    publish_in_turns(2, INT8)
    script, rows = ROOT / "tests/release/library_scores.py", write("rows", request())
    printed = subprocess.check_output(
        [sys.executable, script, BUILD / "libpipeline.so.1", "out", rows]
    )
    expected = [as_type("f", float(line)) for line in predicted(rounded("int8")).split()]
    assert json.loads(printed)["scores"] == expected


def test_a_job_starts_from_a_quantized_base_and_its_deltas():
    publish_in_turns(3, INT8)
    train(ROWS, f"model.init={rounded('int8')}", output="expected")
    train(ROWS, "model.init=out/published", output="found")
    assert outcome("found") == outcome("expected")
    refused = train(ROWS, f"model.init={link(links()[-1])}", output="delta", status=2)
    assert "is only a delta" in refused.stderr
    shutil.rmtree(link(links("delta")[0]))
    refused = train(ROWS, "model.init=out/published", output="gap", status=1)
    assert "does not follow" in refused.stderr


@pytest.mark.parametrize("every", ["1h", ""])
def test_a_weight_beyond_the_range_of_fp16_is_not_published(every):
    train(ROWS, output="first")
    huge = edit_rows("first/model", lambda vector, name: [70000, *vector[1:]])
    settings = f"model.init={huge}", "train.freeze=*d*", f"publish.every={every}", INT8
    log = train(ROWS, *settings, status=1).stderr
    assert "beyond 65504" in log and "publish.precision = fp32" in log and not links()


def damage(folder, described=None, change=None):
    (folder / "checksums.json").unlink()
    path = folder / "model.json"
    write(path, json.dumps(json.loads(path.read_text()) | (described or {})))
    header, data = tiny.split_tensors((folder / "model.safetensors").read_bytes())
    if change:
        change(header)
    write(folder / "model.safetensors", tiny.join_tensors(header, data))


SCALES = "table.embedding_scale"
DAMAGE = {
    "version": ({"version": 4}, None, "has format version 4, and this release reads up to 3"),
    "unknown": ({"row_precision": "int4"}, None, '"row_precision" is not fp32, fp16 or int8'),
    "other": ({"row_precision": "fp16"}, None, "table.embedding has another type or shape"),
    "unmarked": ({"version": 1}, None, "table.wide has another type or shape"),
    "no_scales": (None, lambda header: header.pop(SCALES), f"has no tensor {SCALES}"),
    "few_scales": (None, lambda header: header[SCALES].update(shape=[1]), f"{SCALES} has another"),
}


@pytest.mark.parametrize(("described", "change", "message"), marked_cases(DAMAGE))
def test_a_damaged_quantized_model_is_refused(described, change, message):
    train("data.train=synth:32", INT8)
    damage(link(links()[0]), described, change)
    refused = run("predict", "out/published", stdin=request(), status=None)
    assert refused.returncode in (1, 2) and message in refused.stderr


def test_a_delta_of_another_precision_than_its_base_is_refused():
    publish_in_turns(2, INT8)
    damage(link(links("delta")[0]), {"row_precision": "fp16"})
    refused = run("predict", "out/published", stdin=request(), status=1)
    assert "has fp16 rows, and the loaded model has int8 rows" in refused.stderr
