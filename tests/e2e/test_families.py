"""MPNet and ModernBERT in whole jobs. tests/parity/test_families.py compares their arithmetic."""

import json
from pathlib import Path

import pytest
from cases import slow_cases
from emulation import ON_CUDA, needs_emulator
from killing import kill_repeatedly
from launchers import mpirun, needs_mpi
from program import run, summary, weights, write
from text_matching import assert_matches_one_process
from texts import evaluate, text_job, text_outcome, train_text

# The contexts of `before=40` are longer than ModernBERT's window.
JOBS = {
    "mpnet": ("classify", "model.type=mpnet"),
    "modernbert": ("classify", "model.type=modernbert"),
    "mpnet mrc": ("mrc", "model.type=mpnet", "data.train=synth:120,before=40"),
    "modernbert mrc": ("mrc", "model.type=modernbert", "data.train=synth:120,before=40"),
    **{
        f"{family} {task}": (task, f"model.type={family}")
        for family in ("mpnet", "modernbert")
        for task in ("tag", "embed")
    },
}


@pytest.mark.parametrize("name", ["mpnet", "modernbert mrc"])
def test_resuming_recomputing_and_threads_change_no_bit(name):
    job = [*JOBS[name], "train.schedule=constant", "train.warmup=0"]
    train_text(*job, "train.max_steps=12", output="whole")
    train_text(*job, "train.max_steps=5", "train.recompute=true")
    train_text(*job, "train.max_steps=12", "job.threads=1")
    assert weights() == weights("whole")


@pytest.mark.slow
@pytest.mark.kills
@pytest.mark.parametrize("name", JOBS)
def test_kills_change_no_bit(name):
    job = [*JOBS[name], "train.epochs=10", "train.shuffle_window=50"]
    train_text(*job, output="whole")
    kills = kill_repeatedly(text_job(*job), 10)
    train_text(*job)
    assert len(kills.steps) == 10 and kills.mid_save and kills.mid_window
    assert text_outcome() == text_outcome("whole")


@pytest.mark.no_asan
@pytest.mark.distributed
@pytest.mark.parametrize("name", slow_cases(list(JOBS), quick=["mpnet", "modernbert"]))
def test_two_ranks_match_one_process(name):
    kind, *settings = JOBS[name]
    assert_matches_one_process(kind, lambda job: run(*job, "--trainers", 2), *settings)


@pytest.mark.slow
@pytest.mark.distributed
@needs_mpi
@pytest.mark.parametrize("name", JOBS)
def test_mpi_ranks_match_one_process(name):
    kind, *settings = JOBS[name]
    assert_matches_one_process(kind, lambda job: mpirun(2, job), *settings, "train.accumulate=2")


@pytest.mark.slow
@pytest.mark.distributed
@pytest.mark.parametrize("name", ["mpnet", "modernbert"])
def test_a_parameter_server_matches_one_process(name):
    kind, *settings = JOBS[name]
    flags = "--trainers", 2, "dist.backend=ps", "dist.servers=1"
    assert_matches_one_process(kind, lambda job: run(*job, *flags), *settings)


@pytest.mark.distributed
@pytest.mark.cuda
@needs_emulator
@pytest.mark.parametrize("name", slow_cases(["mpnet", "modernbert"], sample=["mpnet"]))
def test_nccl_ranks_match_one_process(name):
    kind, *settings = JOBS[name]
    assert_matches_one_process(kind, lambda job: run(*job, *ON_CUDA, "--trainers", 2), *settings)


@pytest.mark.slow
@pytest.mark.quality
@pytest.mark.parametrize("name", ["mpnet", "modernbert"])
def test_a_new_model_learns_synthetic_sentiment(name):
    settings = ["data.train=synth:3000", "train.learning_rate=0.003", "data.dev=synth:200,seed=2"]
    train_text(*JOBS[name], *settings)
    assert summary()["dev"]["accuracy"] > 0.9


def test_unused_words_are_only_decayed_whether_or_not_they_are_skipped():
    """An l2 that rounds to nothing changes no gradient, and makes the job update every row."""
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", *(f"w{i}" for i in range(600))]
    records = "".join(f"w{7 * i % 300} w{i % 9}\t{i % 2}\n" for i in range(60))
    write("vocab.txt", "\n".join(words))
    write("train.tsv", "text\tlabel\n" + records)
    job = ["model.tokenizer=vocab.txt", "data.train=train.tsv", "train.learning_rate=0.01"]
    job += ["train.schedule=constant", "train.warmup=0", "train.epsilon=1"]
    train_text("classify", *job, "train.l2=1e-30", output="dense")
    train_text("classify", *job, "train.max_steps=4")
    train_text("classify", *job)
    name = "bert.embeddings.word_embeddings.weight"
    assert weights()[name] == weights("dense")[name]


@pytest.mark.parametrize("family", ["mpnet", "modernbert"])
def test_adapters_train_and_the_merged_model_scores_in_int8(family):
    train_text(*JOBS[family], "train.learning_rate=0.01", output="first")
    train_text("classify", "model.init=first", "model.lora_rank=2", "train.learning_rate=0.01")
    before, after = weights("first"), weights()
    changed = {name for name in before if before[name] != after[name]}
    assert any("attn." in name for name in changed) and not any("embed" in name for name in changed)
    exact, rounded = (
        evaluate("out/model", "synth:40", *more)["loss"] for more in ([], ["score.precision=int8"])
    )
    assert exact != rounded and exact == pytest.approx(rounded, abs=0.02)


def test_a_modernbert_classifier_does_not_become_a_span_head():
    """Both have a weight named classifier, of the same shape."""
    train_text(*JOBS["modernbert"], "train.max_steps=1", output="first")
    log = train_text("mrc", "model.init=first", "train.max_steps=1").stderr
    assert "the head is new: classifier.weight, classifier.bias" in log


REFUSALS = [
    ("mpnet", {"relative_attention_num_buckets": 64}, "relative_attention_num_buckets must be 32"),
    ("modernbert", {"hidden_activation": "silu"}, "hidden_activation silu is not supported"),
    ("modernbert", {"classifier_activation": "silu"}, "classifier_activation must be"),
    ("modernbert", {"classifier_pooling": "max"}, "classifier_pooling max is not supported"),
    ("modernbert", {"layer_types": ["full_attention"]}, "for each of the 2 layers"),
    ("modernbert", {"layer_types": ["full_attention", 3]}, "layer_types must have"),
    ("modernbert", {"global_attn_every_n_layers": 0}, "must be at least 1"),
    ("modernbert", {"local_attention": 1}, "local_attention must be at least 2"),
    ("modernbert", {"local_rope_theta": -1}, "rope_theta of sliding_attention is out of range"),
    ("modernbert", {"rope_scaling": {"type": "yarn"}}, "rope_scaling: the rope_type yarn"),
    (
        "modernbert",
        {"rope_parameters": {"full_attention": {"rope_type": "linear"}}},
        "rope_parameters: the rope_type linear",
    ),
    ("modernbert", {"rope_parameters": {"rope_theta": 9}}, "an entry for each type of layer"),
    ("modernbert", {"num_attention_heads": 16}, "rotary positions need an even width"),
    ("modernbert", {"max_position_embeddings": 70000}, "out of range"),
]


def test_settings_that_cannot_be_obeyed_are_refused_by_name():
    for family in "mpnet", "modernbert":
        train_text(*JOBS[family], "train.max_steps=1", output=family)
    for family, changes, message in REFUSALS:
        settings = json.loads(Path(family, "model/config.json").read_text())
        config = write("config.json", json.dumps(settings | changes))
        refused = train_text("classify", f"model.init={family}", f"model.config={config}", status=2)
        assert message in refused.stderr
    for wanted in "mpnet", "ernie_doc":
        refused = train_text("classify", "model.init=modernbert", f"model.type={wanted}", status=2)
        assert (
            f"model.type is {wanted}, and the model_type of model.init is modernbert"
            in refused.stderr
        )
