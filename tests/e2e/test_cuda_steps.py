"""How a step runs on CUDA: its launches and waits, a table on the host, and a lack of memory. Also
scoring on the GPU."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from cases import slow_cases
from emulation import ON_CUDA, needs_emulator
from program import ROOT, Running, checkpoints, clicks, run, summary, train, weights, write
from publishing import links, publish_in_turns
from text_agreement import SMALL as SMALL_TEXTS
from web import fetch, metrics_of, url_in

pytestmark = [pytest.mark.cuda, needs_emulator]

CLICKS = [*ON_CUDA, "data.train=synth:3200,ids=99"]


def train_texts(config, *settings, output="out", **options):
    named = {setting.split("=")[0]: setting for setting in (*SMALL_TEXTS, *settings)}
    return run("-c", ROOT / "conf" / config, f"job.output={output}", *named.values(), **options)


@pytest.mark.parametrize("placement", ["device", "host"])
@pytest.mark.parametrize("graphs", slow_cases(["true", "false"], quick=["true"]))
def test_the_emulator_counts_the_launches_and_waits_that_the_plugin_reports(placement, graphs):
    """The emulator counts a wait if all the compute stream's work comes before what is awaited. It
    also counts each memset of new memory, and the waits of closing the device."""
    settings = f"table.placement={placement}", f"job.cuda_graphs={graphs}"
    differences = []
    for steps in 40, 100:
        environment = {"EMULATOR_COUNTS": "counts.json"}
        train(*CLICKS, *settings, f"train.max_steps={steps}", "--fresh", env=environment)
        counted, reported = json.loads(Path("counts.json").read_text()), summary()["gpu"]
        differences.append([counted[name] - reported[name] for name in ("launches", "waits")])
    assert differences[0] == differences[1]
    assert reported["waits_per_step"] == 0
    assert (reported["launches_per_step"] == 1) == (graphs == "true")


def test_keys_are_resolved_ahead_of_the_step():
    train(*CLICKS, "train.batch_size=64")
    assert {"resolve 1", "resolve 2"} <= set(summary()["stages"])


HOST_TABLE_CASES = {
    "eviction": ["table.evict_after=2", "train.optimizer=adam"],
    "admission": ["table.admit_after=2", "table.evict_after=3", "train.optimizer=ftrl"],
    "saves and evaluations": [
        "train.save_every=3",
        "train.eval_every=5",
        "data.dev=synth:40,ids=99",
    ],
    "several tables": ["model.wide_only=C3", "model.deep_only=C4", "model.field_dim=C1:6"],
    "frozen vectors": ["train.freeze=embedding"],
    "fp16": ["train.precision=fp16", "model.type=deepfm"],
}


@pytest.mark.parametrize(
    "settings",
    slow_cases(HOST_TABLE_CASES, quick=["eviction"], sample=["saves and evaluations"]),
)
def test_a_table_on_the_host_gives_the_bits_of_one_on_the_device(settings):
    settings = *ON_CUDA, "data.train=synth:700,ids=99", *settings
    train(*settings, "table.placement=device", "data.readers=1", output="device")
    train(*settings, "table.placement=host", "data.readers=3")
    assert weights() == weights("device")


@pytest.mark.slow
@pytest.mark.sample
def test_vectors_that_two_labels_pool_get_both_gradients():
    rows = [row.split("\t") for row in clicks(320).splitlines()]
    write(
        "two.csv",
        "a,b,C1,C2\n" + "".join(f"{r[0]},{i % 2},{r[14]},{r[15]}\n" for i, r in enumerate(rows)),
    )
    config = write("two.conf", "[fields]\na = label\nb = label\nC1..C2 = category\n")
    train("data.train=two.csv", config=config, output="cpu")
    train("data.train=two.csv", *ON_CUDA, config=config)
    for name, expected in weights("cpu").items():
        assert list(weights()[name]) == pytest.approx(list(expected), abs=1e-5), name


def test_timing_names_each_kernel_and_changes_no_result():
    train(*CLICKS, "train.max_steps=5", output="replayed")
    train(*CLICKS, "train.max_steps=5", "job.cuda_timing=true")
    kernels = summary()["gpu"]["kernels"]
    assert kernels["update_all"]["launches"] == 5 and kernels["pool_bags_update"]["launches"] == 10
    assert all(kernel["seconds"] > 0 for kernel in kernels.values())
    assert weights() == weights("replayed")


def test_plain_kernels_leave_only_the_graphs():
    train(*CLICKS, "train.max_steps=3", "train.precision=bf16", "job.cuda_kernels=plain")
    assert summary()["gpu"]["optimizations"] == ["graphs"]


@pytest.mark.slow
@pytest.mark.sample
def test_a_batch_that_does_not_fit_names_the_key_and_the_checkpoint_resumes():
    """The long texts come after 24 short ones."""
    texts = ["good film", "bad film"] * 12 + ["good film " * 250, "bad film " * 250] * 3
    write("texts.csv", "text,label\n" + "".join(f"{text},{text[:3]}\n" for text in texts))
    settings = [*ON_CUDA, "data.train=texts.csv", "train.shuffle=false", "train.save_every=2"]
    settings += ["train.group_by_length=false", "data.max_seq_len=512", "model.layers=1"]
    tight = {"EMULATOR_MEMORY": str(10 << 20)}
    failed = train_texts("classify.conf", *settings, env=tight, status=1)
    assert re.search(r"cannot give \d+ more bytes.*\n.*Lower train.batch_size", failed.stderr)
    assert checkpoints()[-1] == 4
    train_texts("classify.conf", *settings, "train.accumulate=6", env=tight)
    assert summary()["examples"] == 30


def serve(model, *settings):
    return Running("serve", model, "--listen", "127.0.0.1:0", *settings)


@pytest.mark.parametrize(
    ("config", "request_text"),
    slow_cases(
        {
            "classify": ("classify.conf", "a good film\na dull one\n"),
            "translate": ("wmt.conf", "one two\nthree\n"),
        },
        quick=["classify"],
        sample=["translate"],
    ),
)
def test_serve_scores_texts_on_the_gpu_as_predict_does(config, request_text):
    train_texts(config, "data.train=synth:300", "train.max_steps=9", "job.device=cpu")
    on_gpu = ON_CUDA[1], "train.precision=bf16"
    expected = run("predict", "out/model", *on_gpu, stdin=request_text).stdout
    with serve("out/model", *on_gpu) as server, ThreadPoolExecutor(3) as pool:
        url = url_in(server)
        server.says(r"loaded version .*, on cuda \(emulator, number 0, bf16\)")
        replies = pool.map(lambda _: fetch(url, "/score", request_text).text, range(3))
        assert list(replies) == [expected] * 3
        server.stop()


def test_serve_follows_deltas_on_the_gpu_if_asked_to():
    publish_in_turns(1)
    request = clicks(50, "--seed", 2)
    with serve("out", ON_CUDA[1]) as automatic:
        assert "cuda" not in automatic.says("loaded version.*\n")[0]
    with serve("out", *ON_CUDA) as server:
        url = url_in(server)
        server.says("loaded version .*, on cuda")
        before = fetch(url, "/score", request).text
        assert fetch(url, "/score", "no,such\nfields,here\n").status == 400
        publish_in_turns(2, seed=1)
        server.until(lambda: metrics_of(url)["pipeline_model_version"] == links()[-1])
        after = fetch(url, "/score", request).text
        assert before != after == run("predict", "out/model", *ON_CUDA, stdin=request).stdout
        server.stop()
