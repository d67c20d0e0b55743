"""What every text task does: resuming, many processes, sources, the best model, and serving."""

import gzip
import json
import math
import shutil
from itertools import product
from pathlib import Path

import pytest
from cases import slow_cases
from emulation import ON_CUDA, needs_emulator
from killing import kill_repeatedly
from launchers import mpirun, needs_mpi
from program import Running, checkpoints, run, summary, weights, write
from text_matching import assert_matches_one_process, errors_against_one_process
from texts import CONFIGS, evaluate, events, lines_of, objects, text_job, text_outcome, train_text
from web import fetch, metrics_of, url_in

from tools.gpu.agreement import read_tensors

KINDS = ["classify", "mrc", "ernie_doc", "embed", "translate", "tag"]
SAMPLES = {
    "classify": lines_of(
        [{"text": "the merry cat %d", "label": "kind"}, {"text": "a grim hill", "label": "unkind"}]
    ),
    "mrc": lines_of(
        [
            {"question": "who", "context": "the cat %d sat", "answers": ["cat"]},
            {
                "question": "what",
                "context": "a hill",
                "answers": {"text": ["hill"], "answer_start": [2]},
            },
        ]
    ),
    "tag": lines_of(
        [
            {"tokens": ["the", "cat", "%d"], "ner_tags": ["O", "B-pet", "I-pet"]},
            {"text": "a grim hill", "spans": [[7, 11, "place"]]},
        ]
    ),
    "embed": lines_of(
        [
            {"query": "the cat %d", "positive": "a pet", "negative": ["a hill", "a road"]},
            {"query": "a hill", "positive": "high ground"},
        ]
    ),
    "translate": "the cat %d\tdie katze\na hill\tein berg\n",
}
SAMPLES["ernie_doc"] = SAMPLES["mrc"]
LABELS = {
    "classify": ["model.labels=kind,unkind"],
    "tag": ["model.labels=O,B-pet,I-pet,B-place,I-place"],
}


def sample(kind, pairs):
    return "".join(SAMPLES[kind] % number for number in range(pairs))


@pytest.mark.kills
@pytest.mark.parametrize("kind", KINDS)
def test_kills_readers_and_saves_change_no_bit(kind):
    settings = [
        f"data.train=synth:400{',before=40' * (kind == 'ernie_doc')}",
        "train.epochs=3",
        "train.shuffle_window=150",
    ]
    settings += ["data.dev=synth:6,seed=2", "train.average=2", "answer.beam=1"]
    train_text(kind, *settings, "data.readers=3", output="whole")
    kills = kill_repeatedly(text_job(kind, *settings), 10)
    train_text(kind, *settings)
    assert len(kills.steps) == 10 and kills.mid_save and kills.mid_window
    assert text_outcome() == text_outcome("whole") and summary()["dev"] == summary("whole")["dev"]
    assert "nothing new" in train_text(kind, *settings).stderr
    assert text_outcome() == text_outcome("whole")


@pytest.mark.parametrize("kind", KINDS)
def test_evaluating_recomputing_and_threads_change_no_bit(kind):
    def last(output):
        return Path(
            output, f"checkpoints/step_{checkpoints(output)[-1]}/model.safetensors"
        ).read_bytes()

    train_text(kind, output="plain")
    train_text(
        kind, "data.dev=synth:3", "train.eval_every=7", "train.recompute=true", "job.threads=1"
    )
    assert len(events("dev")) > 2 and last("out") == last("plain")


@pytest.mark.no_asan
@pytest.mark.distributed
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "flags", [["train.accumulate=4"], ["--trainers", 4]], ids=["pieces", "ranks"]
)
def test_a_batch_split_by_accumulation_or_ranks_matches_a_whole_one(kind, flags):
    assert_matches_one_process(kind, lambda job: run(*job, *flags))


def test_the_comparison_notices_another_dropout_rate():
    loss_error, weight_error = errors_against_one_process(
        "translate", lambda job: run(*job, "model.dropout=0.29")
    )
    assert loss_error > 1e-4 and weight_error > 1e-3


@pytest.mark.distributed
@needs_mpi
@pytest.mark.parametrize("kind", KINDS)
def test_mpi_ranks_match_one_process(kind):
    assert_matches_one_process(kind, lambda job: mpirun(2, job), "train.accumulate=2")


@pytest.mark.distributed
@pytest.mark.cuda
@needs_emulator
@pytest.mark.parametrize("kind", slow_cases(KINDS, quick=["classify"], sample=["ernie_doc", "mrc"]))
def test_nccl_ranks_match_one_process(kind):
    def launch(job):
        assert "NCCL" in run(*job, *ON_CUDA, "--trainers", 2).stderr

    assert_matches_one_process(kind, launch)


@pytest.mark.distributed
@pytest.mark.parametrize(
    ("kind", "servers"), [("classify", 1), ("mrc", 1), ("translate", 2), ("tag", 1)]
)
def test_parameter_servers_match_one_process(kind, servers):
    flags = "--trainers", 2, "dist.backend=ps", f"dist.servers={servers}"
    assert_matches_one_process(kind, lambda job: run(*job, *flags), "data.dev=synth:4")
    assert summary()["dev"]["loss"] == pytest.approx(summary("one")["dev"]["loss"], abs=1e-4)


@pytest.mark.no_asan
@pytest.mark.distributed
@pytest.mark.parametrize("mode", ["async", "geo"])
def test_the_asynchronous_modes_learn_texts(mode):
    settings = ["data.train=synth:3000", "train.learning_rate=0.003", "data.dev=synth:200,seed=2"]
    train_text("classify", *settings, "--trainers", 2, f"dist.mode={mode}")
    assert summary()["examples"] == 3000 and summary()["dev"]["accuracy"] > 0.9


@pytest.mark.distributed
def test_lanes_resume_in_mid_document_on_more_ranks():
    def launch(job):
        run(*job, "train.max_steps=4", "--trainers", 2)
        run(*job, "--trainers", 3)

    assert_matches_one_process("ernie_doc", launch, "train.schedule=constant", "train.warmup=0")


@pytest.mark.parametrize("kind", KINDS)
def test_every_source_gives_the_same_model(kind):
    text = sample(kind, 20)
    train_text(kind, f"data.train={write('lines', text)}", output="plain")
    run("convert", *text_job(kind, "data.train=lines"), "converted")
    known = ["model.tokenizer=plain/model", *LABELS.get(kind, [])]
    for name in write("packed", gzip.compress(text.encode())), "pipe:cat lines", "converted":
        train_text(kind, f"data.train={name}", *known, "--fresh")
        assert text_outcome() == text_outcome("plain")
    assert (
        "model.tokenizer"
        in train_text(kind, "data.train=-", "--fresh", stdin=text, status=2).stderr
    )
    train_text(kind, "data.train=-", *known, "--fresh", stdin=text)
    assert summary()["tokens"] == summary("plain")["tokens"]


@pytest.mark.kills
@pytest.mark.mock_kafka
@pytest.mark.parametrize(
    ("kind", "trainers"),
    slow_cases(product(KINDS, [1, 2]), quick=["classify-1"], sample=["ernie_doc-2", "translate-1"]),
)
def test_kafka_trains_each_message_once_through_kills(cluster, kind, trainers):
    cluster.ask("topic t 2")
    cluster.ask(f"feed t 2 100000 {write('all', sample(kind, 300)).resolve()}")
    train_text(kind, "data.train=all", output="file")
    live = text_job(
        kind,
        f"data.train={cluster.address('t')}",
        "job.metrics_listen=127.0.0.1:0",
        "model.tokenizer=file/model",
    )
    live += [
        *LABELS.get(kind, []),
        *["--trainers", 2] * (trainers > 1),
        *["embed.compare_within=trainer"] * (kind == "embed" and trainers > 1),
    ]
    kill_repeatedly(live, 2)
    with Running(*live) as running:
        url = url_in(running)
        running.until(
            lambda: (
                metrics_of(url).get("pipeline_examples_total", 0) >= summary("file")["examples"]
            ),
            pause=0.02,
        )
        running.stop()
    assert summary()["tokens"] == summary("file")["tokens"]


def test_the_best_model_is_kept_and_patience_ends_the_job():
    """The dev set's labels are the wrong way round, so the model gets worse there as it learns."""
    write("train", sample("classify", 600))
    write(
        "dev",
        sample("classify", 5)
        .replace('"kind', '"x')
        .replace("unkind", "kind")
        .replace('"x', '"unkind'),
    )
    settings = [
        "data.train=train",
        "data.dev=dev",
        "data.test=dev",
        "train.eval_every=2",
        "train.keep_last=1",
    ]
    log = train_text("classify", *settings, "train.learning_rate=0.01", "train.patience=30").stderr
    assert "stopping early" in log and "accuracy has collapsed" in log
    best = max(events("dev"), key=lambda event: event["accuracy"])
    assert best["accuracy"] > events("dev")[-2]["accuracy"] == 0
    assert checkpoints() == [best["step"], best["step"] + 60]
    assert summary()["test"]["loss"] == evaluate("out/model", "dev")["loss"] == best["loss"]


def test_the_last_epochs_are_averaged():
    train_text("translate", "train.epochs=4", "train.average=3", "train.keep_last=1")
    assert checkpoints() == [40, 60, 80]
    parts = [
        read_tensors(Path(f"out/checkpoints/step_{step}/model.safetensors"))
        for step in checkpoints()
    ]
    for name, values in weights().items():
        assert values == pytest.approx(
            [sum(each) / 3 for each in zip(*(part[name] for part in parts), strict=True)], abs=1e-6
        )


@pytest.mark.parametrize(
    ("schedule", "factors"),
    [
        ("linear", [1 / 4, 1, 1, 1 / 16]),
        ("linear_warmup_decay", [0, 3 / 4, 16 / 20, 1 / 20]),
        ("noam", [1 / 4, 1, 0.8**0.5, 0.2**0.5]),
    ],
)
def test_learning_rate_schedules_fit_the_number_of_steps(schedule, factors):
    train_text(
        "classify",
        f"train.schedule={schedule}",
        "train.warmup=20%",
        "train.learning_rate=0.001",
        "train.log_every=1",
    )
    rates = [event["learning_rate"] * 1000 for event in events("train")]
    assert len(rates) == 20 and [rates[i] for i in (0, 3, 4, 19)] == pytest.approx(factors)


def test_layer_decay_scales_updates_and_freeze_stops_them():
    settings = [
        "train.max_steps=1",
        "train.warmup=0",
        "train.optimizer=sgd",
        "train.weight_decay=0",
        "train.clip=0",
    ]
    train_text("classify", *settings, "train.learning_rate=0", output="start")
    train_text("classify", *settings, "train.learning_rate=9", output="plain")
    train_text(
        "classify",
        *settings,
        "train.learning_rate=9",
        "train.layer_decay=0.5",
        "train.freeze=*.position_*",
    )
    start, plain, slowed = weights("start"), weights("plain"), weights()
    for name, factor in {
        "classifier": 1,
        "bert.encoder.layer.1.output.dense": 1 / 2,
        "bert.encoder.layer.0.output.dense": 1 / 4,
        "bert.embeddings.word_embeddings": 1 / 8,
        "bert.embeddings.position_embeddings": 0,
    }.items():
        name += ".weight"
        assert math.dist(slowed[name], start[name]) == pytest.approx(
            factor * math.dist(plain[name], start[name]), rel=1e-3
        )


@pytest.mark.parametrize("kind", KINDS)
def test_a_record_gets_the_same_answer_alone_in_a_batch_and_from_the_server(kind):
    train_text(kind, f"data.train={write('data', sample(kind, 30))}", "train.learning_rate=0.01")
    text = sample(kind, 3).replace('{"q', '{"id": "q", "q')
    lines = run("predict", "out", stdin=text).stdout
    assert lines == "".join(run("predict", "out", stdin=line).stdout for line in text.splitlines())
    assert len(lines.splitlines()) == 6 and (kind == "translate" or objects(lines))
    with Running("serve", "out", "--listen", "127.0.0.1:0") as server:
        url = url_in(server)
        server.says("loaded version")
        assert [fetch(url, "/score", text).text for _ in range(2)] == [lines] * 2
        if kind != "translate":
            array = json.dumps(objects(text), indent=1)
            assert fetch(url, "/score", array).text == lines
            assert fetch(url, "/score", array[:-1]).status == 400
            one = fetch(url, "/score", json.dumps(objects(text)[0], indent=1)).text
            assert one == lines.splitlines(keepends=True)[0]
        server.stop()


def test_predict_prints_null_for_a_bad_record():
    train_text("classify")
    text = '{"text": "a"}\n{"text": \n{"text": "b"}\n'
    assert ":2: " in run("predict", "out", stdin=text, status=1).stderr
    assert [
        line is None for line in objects(run("predict", "out", "data.max_bad=1", stdin=text).stdout)
    ] == [False, True, False]


@pytest.mark.parametrize(
    ("kind", "settings", "message"),
    [
        ("classify", ["model.type=linear"], "not for job.task = classify"),
        ("classify", ["model.heads=5"], "cannot be divided among 5 heads"),
        ("classify", ["publish.every=1s"], "for click models"),
        ("classify", ["model.init=nowhere"], "nowhere does not exist"),
        ("classify", ["train.freeze=nothing"], "matches no parameter"),
        ("classify", ["--trainers=2", "dist.backend=ps", "dist.servers=2"], "train.clip = 0"),
        (
            "mrc",
            ["data.max_seq_len=64"],
            "a question of 64 tokens and 3 special ones leave no room",
        ),
        ("mrc", ["train.repeat_input=true"], "needs model.type = ernie_doc"),
        ("ernie_doc", ["train.batch_tokens=99"], "cannot take train.batch_tokens"),
        ("ernie_doc", ["--trainers=2", "dist.backend=ps"], "no servers"),
    ],
)
def test_impossible_settings_are_explained(kind, settings, message):
    assert message in train_text(kind, *settings, status=2).stderr


def test_a_restart_keeps_its_shape_and_a_damaged_tokenizer_is_noticed():
    train_text("classify", "train.save_every=10")
    assert "width = 16" in train_text("classify", "model.width=32", status=2).stderr
    assert "task is classify" in train_text("mrc", status=2).stderr
    shutil.copytree("out/model", "copy")
    write("copy/vocab.txt", "[PAD]\n")
    assert "vocab.txt is damaged" in run("predict", "copy", stdin="a", status=1).stderr
    write("out/model/notes.txt", "mine")
    train_text("translate", "--fresh")
    assert not Path("out/model/vocab.txt").exists() and Path("out/model/notes.txt").exists()


@pytest.mark.parametrize("kind", ["classify", "mrc", "translate", "tag"])
def test_init_detects_the_text_task(kind):
    write(
        "data",
        sample(kind, 30)
        .replace("a hill", "on a hill")
        .replace("die ", "die alte ")
        .replace("ein ", "ein hoher ")
        .replace('["cat"]', '{"text": "cat", "answer_start": 4}'),
    )
    write("made.conf", run("init", "data").stdout)
    run(
        "-c",
        "made.conf",
        "model.init=",
        "model.width=16",
        "train.epochs=1",
        "job.device=cpu",
        "data.dev_share=0.2",
    )
    assert json.loads(Path(f"out/{kind}/summary.json").read_text())["dev"]["examples"] > 0


@pytest.mark.no_asan
@pytest.mark.parametrize("kind", KINDS)
def test_the_shipped_config_runs(kind):
    run(
        "-c",
        CONFIGS[kind],
        "job.output=out",
        "job.device=cpu",
        "train.max_steps=2",
        "data.dev=synth:5",
    )
    assert (
        summary()["synthetic"]
        and summary()["dev"]["loss"] > 0
        and summary()["tokens_per_second"] > 0
    )
