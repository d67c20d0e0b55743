"""ERNIE-Doc against PaddleNLP's implementation. PaddleNLP draws the weights and saves them, and the
program reads that folder."""

import json
import shutil
from itertools import groupby
from pathlib import Path

import numpy as np
import paddle
import pytest
from paddle.nn import functional
from paddle_names import name_in_paddlenlp
from paddlenlp.transformers import (
    ErnieDocConfig,
    ErnieDocForQuestionAnswering,
    ErnieDocForSequenceClassification,
    ErnieDocModel,
    ErnieDocTokenizer,
)
from program import checkpoints, run
from safetensors.numpy import load_file
from texts import events, train_text, windows

LAYERS, WIDTH, WINDOW, MEMORY, LANES = 2, 16, 32, 12, 2
SETTINGS = [
    *("model.dropout=0", "model.parity=true", f"model.memory={MEMORY}", "data.doc_stride=20"),
    *("train.shuffle=false", "train.warmup=0", "train.schedule=constant", "train.clip=0"),
    *(f"train.batch_size={LANES}", "train.learning_rate=0", "train.beta1=0", "train.log_every=1"),
]
QUESTIONS = ["data.train=synth:4,before=45"]
CLASSES = ["job.task=classify", "data.train=texts.tsv", "train.repeat_input=false"]
TASK_EMBEDDING = "token_type_emb", "norms.2", ".t_proj", "r_t_bias"


@pytest.fixture(autouse=True)
def original_mask(monkeypatch):
    """PaddleNLP masks with -1e8, and the original with -1e9. That changes only a padding token's
    attention, where every key is masked: float32 rounds the scores to multiples of 8, or of 64."""
    create = ErnieDocModel._create_n_head_attn_mask
    monkeypatch.setattr(ErnieDocModel, "_create_n_head_attn_mask", lambda *of: 10 * create(*of))


def save_random_model(kind, data, **options):
    """Saves it in start/, with a vocabulary of the data's words."""
    train_text("ernie_doc", *data, "train.max_steps=1", output="words")
    Path("start").mkdir()
    shutil.copy("words/model/vocab.txt", "vocab.txt")
    tokenizer = ErnieDocTokenizer("vocab.txt")
    sizes = {"hidden_size": WIDTH, "max_position_embeddings": WINDOW, "memory_len": MEMORY}
    sizes |= {"num_hidden_layers": LAYERS, "num_attention_heads": 2, "vocab_size": len(tokenizer)}
    model = kind(ErnieDocConfig(**sizes))
    chance = np.random.default_rng(1)
    for name, weight in model.named_parameters():
        is_gain = "norm" in name and name.endswith("weight")
        weight.set_value((0.3 * chance.normal(size=weight.shape) + is_gain).astype("float32"))
    model.eval()
    model.save_pretrained("start", **options)
    tokenizer.save_pretrained("start")
    return model


def forward(model, batch, memories):
    """The inputs are laid out as PaddleNLP's example readers do."""
    ids = np.zeros((LANES, WINDOW, 1), "int64")
    mask = np.zeros((LANES, WINDOW, 1), "float32")
    for window in batch:
        ids[window["lane"], : len(window["ids"]), 0] = window["ids"]
        mask[window["lane"], : sum(token != "[PAD]" for token in window["tokens"])] = 1
    places = [*range(2 * WINDOW + MEMORY - 1, WINDOW - 1, -1), *range(WINDOW)]
    positions = np.tile(np.array(places, "int64")[None, :, None], (LANES, 1, 1))
    ids, types, positions, mask = map(paddle.to_tensor, (ids, 0 * ids, positions, mask))
    return model(ids, memories, types, positions, mask)


def empty_memories():
    return [paddle.zeros([LANES, MEMORY, WIDTH]) for _ in range(LAYERS)]


def batches_of(settings):
    grouped = groupby(windows("ernie_doc", *settings), lambda window: window["step"])
    return [sorted(batch, key=lambda window: window["lane"]) for _, batch in grouped]


def compare_step(model, loss, memories, settings, step):
    train_text("ernie_doc", *settings, f"train.max_steps={step + 1}")
    state = load_file(f"out/checkpoints/step_{checkpoints()[-1]}/optimizer.safetensors")
    assert events("train")[-1]["recent"]["loss"] == pytest.approx(float(loss), abs=1e-4)
    expected = np.stack([memory.numpy() for memory in memories], 1).reshape(LANES, -1)
    assert np.abs(state["memory"] - expected).max() < 1e-4

    model.clear_gradients()
    loss.backward()
    gradients = {n: w.grad.numpy() for n, w in model.named_parameters() if w.grad is not None}
    largest = max(map(np.linalg.norm, gradients.values()))
    ours = {  # with beta1 = 0, Adam's first moment is the gradient
        name_in_paddlenlp(name.removesuffix(".adam")): moments[0]
        for name, moments in state.items()
        if name.endswith(".adam")
    }
    for name, gradient in gradients.items():
        if any(part in name for part in TASK_EMBEDDING):  # which the program leaves out
            assert np.linalg.norm(gradient) < 1e-5 * largest, name
            continue
        error = ours.pop(name) - (gradient if "_emb" in name else gradient.T).flatten()
        assert np.linalg.norm(error) <= 1e-3 * max(np.linalg.norm(gradient), 1e-3 * largest), name
    assert not ours


@pytest.mark.parametrize("safe_serialization", [False, True], ids=["pdparams", "safetensors"])
def test_losses_memories_gradients_and_logits_of_questions(safe_serialization):
    model = save_random_model(
        ErnieDocForQuestionAnswering, QUESTIONS, safe_serialization=safe_serialization
    )
    settings = [*SETTINGS, *QUESTIONS, "model.init=start"]
    batches, memories, first_logits = batches_of(settings), empty_memories(), []
    assert len(batches) == 6
    for step, batch in enumerate(batches):
        starts, ends, memories = forward(model, batch, memories)
        loss = sum(
            functional.cross_entropy(logits, paddle.to_tensor([window[side] for window in batch]))
            for logits, side in ((starts, "start"), (ends, "end"))
        )
        first_logits += starts[0].tolist() * (step < 3)
        compare_step(model, loss / 2, memories, settings, step)

    run("eval", "out/model", "synth:2,before=45", "answer.output=answers")
    for span in json.loads(Path("answers/nbest_predictions.json").read_text())["0"]:
        assert min(abs(span["start_logit"] - logit) for logit in first_logits) < 1e-4


def write_texts():
    chance = np.random.default_rng(2)
    texts = (" ".join(chance.choice(list("abcdefgh"), 70)) for _ in range(4))
    rows = "".join(f"{text}\t{i % 2}\n" for i, text in enumerate(texts))
    Path("texts.tsv").write_text("text\tlabel\n" + rows)


def test_losses_memories_and_gradients_of_classes():
    write_texts()
    model = save_random_model(ErnieDocForSequenceClassification, CLASSES)
    settings = [*SETTINGS, *CLASSES, "model.init=start"]
    batches, memories = batches_of(settings), empty_memories()
    assert len(batches) >= 6
    for step, batch in enumerate(batches):
        logits, memories = forward(model, batch, memories)
        labels = paddle.to_tensor([int(window["label"]) for window in batch])
        loss = functional.cross_entropy(logits, labels)
        compare_step(model, loss, memories, settings, step)


@pytest.mark.parametrize("kind", [ErnieDocModel, ErnieDocForSequenceClassification])
def test_a_model_without_this_tasks_head_gets_a_new_one(kind):
    model = save_random_model(kind, QUESTIONS)
    settings = *SETTINGS, *QUESTIONS, "model.init=start", "train.max_steps=1"
    assert "the head is new: qa_outputs" in train_text("ernie_doc", *settings).stderr
    ours = load_file("out/model/model.safetensors")
    theirs = getattr(model, "ernie_doc", model).encoder.layers[1].ffn.linear1.weight.numpy()
    assert (ours["ernie_doc.encoder.layer.1.intermediate.dense.weight"] == theirs.T).all()
