"""LoRA on every text task, and what freezing a weight saves."""

import json
from pathlib import Path

import pytest
from cases import slow_cases
from emulation import ON_CUDA, needs_emulator
from killing import kill_repeatedly
from peak_memory import measure_peak_megabytes, unsanitized
from program import checkpoints, run, summary, weights, write
from text_matching import assert_matches_one_process, errors_against_one_process
from texts import evaluate, events, text_job, text_outcome, train_text

from tools.gpu.agreement import read_tensors

KINDS = ["classify", "mrc", "ernie_doc", "translate", "tag", "embed"]
EVERYWHERE = ["model.lora_rank=3", "model.lora_targets=all-linear", "model.lora_dropout=0.2"]


def in_checkpoint(name, output="out"):
    return read_tensors(Path(output, f"checkpoints/step_{checkpoints(output)[-1]}/{name}"))


def start_from_base(kind):
    train_text(kind, "train.max_steps=2", output="base")
    return "model.init=base"


def changed():
    base = weights("base")
    assert weights().keys() == base.keys()
    return {name for name, values in weights().items() if values != base[name]}


def test_only_adapters_and_the_head_are_trained_and_have_state():
    train_text("classify", start_from_base("classify"), "model.lora_rank=2")
    layers = {
        f"bert.encoder.layer.{n}.attention.self.{w}" for n in (0, 1) for w in ("query", "value")
    }
    head = {
        f"{m}.{part}" for m in ("bert.pooler.dense", "classifier") for part in ("weight", "bias")
    }
    trained = head | {f"{layer}.lora_{matrix}.weight" for layer in layers for matrix in "AB"}
    assert changed() == head | {f"{layer}.weight" for layer in layers}
    state = {name for name in in_checkpoint("optimizer.safetensors") if name.endswith(".adam")}
    assert state == {f"{name}.adam" for name in trained}

    adapter = read_tensors(Path("out/adapter/adapter_model.safetensors"))
    assert adapter.keys() == {f"base_model.model.{name}" for name in trained}
    settings = json.loads(Path("out/adapter/adapter_config.json").read_text())
    assert set(settings["target_modules"]) == layers
    assert (settings["r"], settings["lora_alpha"], settings["task_type"]) == (2, 4, "SEQ_CLS")

    write("out/adapter/notes", "mine")
    train_text("classify", "--fresh")
    assert [path.name for path in Path("out/adapter").iterdir()] == ["notes"]


@pytest.mark.parametrize(
    ("patterns", "layers"),
    [
        (["key"], ["0.attention.self.key", "1.attention.self.key"]),
        (["*.1.*output.dense"], ["1.attention.output.dense", "1.output.dense"]),
        (
            ["0.output.dense", "1.output.dense, 0.*.key"],
            ["0.output.dense", "1.output.dense", "0.attention.self.key"],
        ),
    ],
)
def test_patterns_choose_the_layers(patterns, layers):
    settings = [f"model.lora_targets={pattern}" for pattern in patterns]
    train_text("classify", start_from_base("classify"), "model.lora_rank=2", *settings)
    in_encoder = {name for name in changed() if "encoder" in name}
    assert in_encoder == {f"bert.encoder.layer.{layer}.weight" for layer in layers}


def test_a_pattern_that_matches_nothing_and_a_changed_adapter_are_refused():
    settings = start_from_base("classify"), "model.lora_rank=2"
    refusal = train_text("classify", *settings, "model.lora_targets=q_proj", status=2).stderr
    assert '"q_proj" matches no linear layer' in refusal and "attention.self.query" in refusal
    train_text("classify", *settings, "train.max_steps=2")
    for change in "model.lora_rank=4", "model.lora_rank=", "model.lora_alpha=1":
        refusal = train_text("classify", *settings, change, status=2).stderr
        assert "not as the model was trained" in refusal


@pytest.mark.parametrize("kind", KINDS)
def test_the_merged_model_scores_as_the_adapters_did(kind):
    dev = "synth:6,seed=2" + ",before=40" * (kind == "ernie_doc")
    settings = start_from_base(kind), *EVERYWHERE, f"data.dev={dev}", "train.learning_rate=0.02"
    train_text(kind, *settings, "train.warmup=0", "answer.beam=1")
    with_adapters = events("dev")[0]["loss"]
    assert evaluate("base", dev)["loss"] != pytest.approx(with_adapters, abs=1e-3)
    assert any("layer" in name for name in changed())
    for model in "out/model", f"out/checkpoints/step_{checkpoints()[-1]}":
        assert evaluate(model, dev)["loss"] == pytest.approx(with_adapters, abs=1e-5)


@pytest.mark.kills
@pytest.mark.parametrize("kind", slow_cases(KINDS, quick=[]))
def test_kills_change_no_bit_of_the_model_or_the_adapter(kind):
    settings = [start_from_base(kind), *EVERYWHERE, "train.epochs=3", "train.shuffle_window=150"]
    settings += [f"data.train=synth:400{',before=40' * (kind == 'ernie_doc')}"]
    settings += ["data.dev=synth:6,seed=2", "train.average=2", "answer.beam=1"]
    train_text(kind, *settings, output="whole")
    kills = kill_repeatedly(text_job(kind, *settings), 10)
    train_text(kind, *settings)
    assert len(kills.steps) == 10 and kills.mid_save and kills.mid_window
    assert text_outcome() == text_outcome("whole") and summary()["dev"] == summary("whole")["dev"]
    adapters = [Path(each, "adapter/adapter_model.safetensors") for each in ("out", "whole")]
    assert adapters[0].read_bytes() == adapters[1].read_bytes()


def test_recomputing_changes_no_bit():
    settings = start_from_base("classify"), *EVERYWHERE
    train_text("classify", *settings, output="plain")
    train_text("classify", *settings, "train.recompute=true")
    assert weights() == weights("plain")


@pytest.mark.no_asan
@pytest.mark.distributed
@pytest.mark.parametrize(
    ("kind", "backend"),
    [
        ("classify", "zmq"),
        ("classify", "ps"),
        ("ernie_doc", "zmq"),
        ("embed", "zmq"),
        ("translate", "ps"),
    ],
)
def test_two_trainers_match_one_process(kind, backend):
    flags = ["--trainers", 2, f"dist.backend={backend}", "train.accumulate=2"]
    flags += ["dist.servers=2"] * (kind == "translate")
    settings = start_from_base(kind), *EVERYWHERE
    assert_matches_one_process(kind, lambda job: run(*job, *flags), *settings)


@pytest.mark.cuda
@needs_emulator
@pytest.mark.parametrize("kind", slow_cases(KINDS, quick=["classify"]))
def test_cuda_matches_the_cpu(kind):
    settings = start_from_base(kind), *EVERYWHERE
    assert_matches_one_process(kind, lambda job: run(*job, *ON_CUDA), *settings)


@pytest.mark.slow
@pytest.mark.cuda
@needs_emulator
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_16_bit_activations_stay_close_to_the_cpu(precision):
    settings = start_from_base("classify"), *EVERYWHERE, "model.objective=multi_label"
    flags = *ON_CUDA, f"train.precision={precision}"
    errors = errors_against_one_process("classify", lambda job: run(*job, *flags), *settings)
    assert errors[0] < 0.01 and 0 < errors[1] < 0.2


def test_a_frozen_weight_has_no_optimiser_state_and_may_be_trained_later():
    train_text("classify", "train.freeze=*.embeddings.*", "train.max_steps=3")
    before, name = weights(), "bert.embeddings.word_embeddings.weight"
    assert not any("embeddings" in each for each in in_checkpoint("optimizer.safetensors"))
    train_text("classify", "train.max_steps=6")
    assert f"{name}.adam" in in_checkpoint("optimizer.safetensors")
    assert weights()[name] != before[name]


@unsanitized
@pytest.mark.slow
@pytest.mark.quality
def test_lora_takes_at_most_half_the_memory_of_a_full_finetune():
    shape = "model.layers=6", "model.width=384", "model.heads=12", "model.feed_forward=1536"
    data = write("data", "".join(f"{'a long text ' * 30}\t{n % 2}\n" for n in range(64)))
    job = text_job("classify", *shape, f"data.train={data}", "train.batch_size=32")
    full = measure_peak_megabytes(*job)
    assert measure_peak_megabytes(*job, "model.lora_rank=8", "--fresh") < full / 2
