"""The families with layers or positions of their own, against transformers' tiny random models."""

import json
import random
from pathlib import Path

import pytest
import torch
import transformers
from oracles import PLAIN, assert_match, by_step, last_gradients, saved
from program import run, summary, write
from sentence_models import embeddings
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.losses import MultipleNegativesRankingLoss
from test_transformers import HEADS, forward
from texts import lines_of, objects, train_text, windows

# The token whose id is 1 is padding to RoBERTa and MPNet, and has no position of its own.
WORDS = ["[UNK]", "[PAD]", "[CLS]", "[SEP]", "[MASK]", *"abcdefghijklmnopqrstuvwxyz"]
SIZES = {"num_hidden_layers": 3, "hidden_size": 24, "num_attention_heads": 2}
SIZES |= {"intermediate_size": 20, "vocab_size": len(WORDS), "max_position_embeddings": 402}
SIZES |= {"pad_token_id": 1, "type_vocab_size": 1, "bos_token_id": 2, "eos_token_id": 3}

MODERN = {"model_type": "modernbert", "cls_token_id": 2, "sep_token_id": 3}
OLD_SPELLING = MODERN | {"global_attn_every_n_layers": 2, "local_attention": 9}
OLD_SPELLING |= {"global_rope_theta": 300.0, "local_rope_theta": 20.0, "classifier_pooling": "mean"}
NEW_SPELLING = MODERN | {
    "layer_types": ["sliding_attention", "full_attention", "sliding_attention"],
    "rope_parameters": {
        "full_attention": {"rope_type": "default", "rope_theta": 50.0},
        "sliding_attention": {"rope_type": "default", "rope_theta": 900.0},
    },
    "local_attention": 40,
    "hidden_activation": "relu",
    "norm_eps": 0.01,
    **dict.fromkeys(["norm_bias", "attention_bias", "mlp_bias", "classifier_bias"], True),
}
MODELS = {
    **{
        name: {"model_type": name}
        for name in ("xlm-roberta", "camembert", "data2vec-text", "mpnet")
    },
    "modernbert, old spelling": OLD_SPELLING,
    "modernbert, new spelling": NEW_SPELLING,
}
CASES = [(name, "classify") for name in MODELS]
CASES += [(name, "mrc") for name in ("xlm-roberta", "mpnet", "modernbert, old spelling")]


def make_model(name, head, **changes):
    """Saves it in `start`, with the config.json as it is spelled here. Every weight is random."""
    settings = SIZES | MODELS[name] | changes
    write("start/config.json", json.dumps(settings))
    torch.manual_seed(1)
    model = head.from_config(transformers.AutoConfig.from_pretrained("start")).eval()
    with torch.no_grad():
        for key, tensor in model.named_parameters():
            is_gain = "norm.weight" in key.lower()
            tensor.normal_(float(is_gain), 1 if "relative" in key else 0.2)
    model.save_pretrained("start")
    write("start/config.json", json.dumps(settings | {"architectures": [type(model).__name__]}))
    tokenizer = transformers.BertTokenizer({word: number for number, word in enumerate(WORDS)})
    tokenizer.model_input_names = ["input_ids", "attention_mask"]
    tokenizer.save_pretrained("start")
    return model


def texts(count=6):
    """The longest reaches MPNet's last bucket, and has several blocks of queries."""
    rng = random.Random(1)
    lengths = [150, 1, 70, *(rng.randrange(2, 30) for _ in range(count - 3))]
    return [" ".join(rng.choices(WORDS[5:], k=length)) for length in lengths]


def write_sample(task):
    if task == "classify":
        records = [{"text": text, "label": i % 2} for i, text in enumerate(texts())]
    else:
        records = [{"question": "a b", "context": text, "answers": [text[-1]]} for text in texts()]
    return write("sample.jsonl", lines_of(records))


def job(task):
    sample = f"data.train={write_sample(task)}"
    return [*PLAIN, "model.init=start", sample, "job.threads=1", "train.max_steps=1"]


def assert_probabilities_match(model, folder, sample):
    found = objects(run("predict", folder, sample, "job.threads=1").stdout)
    ids = [
        window["ids"]
        for window in windows("classify", f"model.init={folder}", f"data.train={sample}", *PLAIN)
    ]
    assert len(found) == len(ids) > 0
    for line, row in zip(found, ids, strict=True):
        with torch.no_grad():
            expected = model(torch.tensor([row])).logits.softmax(1)[0]
        assert list(line["probabilities"].values()) == pytest.approx(expected.tolist(), abs=1e-5)


def assert_gradients_match(model, task):
    (batch,) = by_step(windows(task, *job(task)))
    train_text(task, *job(task), "train.beta1=0", "train.clip=0", "train.learning_rate=0.01")
    loss = forward(model, batch)
    loss.backward()
    assert summary()["train"]["loss"] == pytest.approx(loss.item(), abs=1e-5)
    assert saved().keys() == dict(model.named_parameters()).keys()
    assert_match(last_gradients(), {name: p.grad for name, p in model.named_parameters()})
    return batch


@pytest.mark.parametrize(("name", "task"), CASES)
def test_the_loss_the_gradients_and_the_export_match_transformers(name, task):
    model = make_model(name, HEADS[task])
    batch = assert_gradients_match(model, task)
    exported, report = HEADS[task].from_pretrained("out/model", output_loading_info=True)
    assert type(exported) is type(model) and not any(report.values())
    ours = json.loads(run("eval", "out/model", "sample.jsonl", "job.threads=1").stdout)["loss"]
    with torch.no_grad():
        assert ours == pytest.approx(forward(exported, batch).item(), abs=1e-5)
    assert abs(ours - summary()["train"]["loss"]) > 1e-3


@pytest.mark.parametrize("name", ["xlm-roberta", "mpnet", "modernbert, new spelling"])
def test_a_masked_language_model_embeds_and_learns_as_in_sentence_transformers(name):
    prefix = make_model(name, transformers.AutoModelForMaskedLM).base_model_prefix
    model, sample = SentenceTransformer("start").eval(), texts()
    assert abs(model.encode(sample) - embeddings("start", sample)).max() < 1e-5

    columns = sample[:3], sample[3:]
    write("pairs.tsv", "".join(f"{a}\t{b}\n" for a, b in zip(*columns, strict=True)))
    settings = [*PLAIN, "model.init=start", "data.train=pairs.tsv", "train.learning_rate=0.01"]
    train_text("embed", *settings, "train.beta1=0", "train.clip=0", "data.max_seq_len=200")
    MultipleNegativesRankingLoss(model)(list(map(model.preprocess, columns)), None).backward()
    learned = [(key, p) for key, p in model.named_parameters() if p.grad is not None]
    assert len(learned) == len(last_gradients())
    assert_match(
        last_gradients(), {f"{prefix}.{key.split('.', 2)[2]}": p.grad for key, p in learned}
    )
    exported = SentenceTransformer("out/model").encode(sample)
    assert (
        abs(exported - embeddings("out/model", sample)).max()
        < 1e-5
        < abs(exported - model.encode(sample)).max()
    )


def test_the_comparison_notices_a_window_that_is_one_token_wider():
    model = make_model("modernbert, old spelling", HEADS["classify"])
    settings = json.loads(Path("start/config.json").read_text())
    write("start/config.json", json.dumps(settings | {"local_attention": 10}))
    with pytest.raises(AssertionError):
        assert_gradients_match(model, "classify")


@pytest.mark.parametrize("name", ["xlm-roberta", "mpnet"])
def test_a_padding_token_in_a_text_takes_no_position(name):
    sample = write(
        "padded.jsonl",
        lines_of([{"text": "a [PAD] b c [PAD] d", "label": 0}, {"text": "e", "label": 1}]),
    )
    model = make_model(name, HEADS["classify"])
    assert run("tokenize", "start", stdin="a [PAD]").stdout.split()[2] == "1"
    assert_probabilities_match(model, "start", sample)


@pytest.mark.parametrize("family", ["mpnet", "modernbert"])
def test_a_model_trained_from_scratch_loads_in_transformers(family):
    sample = write_sample("classify")
    settings = [f"model.type={family}", f"data.train={sample}", "train.learning_rate=0.02"]
    train_text("classify", *settings, "train.epochs=3", "job.threads=1", output="new")
    model, report = HEADS["classify"].from_pretrained("new/model", output_loading_info=True)
    assert model.config.model_type == family and not any(report.values())
    assert_probabilities_match(model, "new/model", sample)
    tokenizer, text = transformers.AutoTokenizer.from_pretrained("new/model"), "A b, É [SEP] c"
    ids = run("tokenize", "new/model", stdin=text).stdout.split()
    assert list(map(int, ids)) == tokenizer([text, "a"], padding=True).input_ids[0]
