"""The encoders against Hugging Face's, on small random models with real vocabularies."""

import gzip
import json
import shutil
from pathlib import Path

import pytest
import torch
import transformers
from oracles import PLAIN, assert_match, by_step, last_gradients, padded, saved
from program import run, write
from safetensors.torch import load_file, save_file
from sklearn.metrics import f1_score
from texts import evaluate, lines_of, objects, train_text, windows

SIZES = {"num_hidden_layers": 2, "hidden_size": 32, "num_attention_heads": 4}
FAMILIES = {
    "bert": ("bert-base-cased", {"intermediate_size": 40, "vocab_size": 28996}),
    "distilbert": ("bert-base-uncased", {"hidden_dim": 40, "vocab_size": 30522}),
    "roberta": (
        "roberta-base",
        {"intermediate_size": 40, "vocab_size": 50265, "type_vocab_size": 1},
    ),
}
HEADS = {
    "classify": transformers.AutoModelForSequenceClassification,
    "mrc": transformers.AutoModelForQuestionAnswering,
}


def make_model(data, family, task):
    vocabulary, sizes = FAMILIES[family]
    torch.manual_seed(1)
    config = transformers.AutoConfig.for_model(family, **SIZES, **sizes, initializer_range=0.2)
    model = HEADS[task].from_config(config).eval()
    with torch.no_grad():
        for tensor in model.parameters():
            tensor += 0.1 * torch.randn_like(tensor) * (tensor.dim() == 1)
    model.save_pretrained("start")
    shutil.copytree(data / "text/vocab" / vocabulary, "start", dirs_exist_ok=True)
    write("start/tokenizer_config.json", json.dumps({"do_lower_case": "uncased" in vocabulary}))
    return model


def write_sample(data, task):
    if task == "classify":
        lines = gzip.decompress((data / "text/mrpc/train.tsv.gz").read_bytes()).split(b"\n")
        return write("sample", b"\n".join(lines[:61]) + b"\n")
    squad = json.loads(gzip.decompress((data / "text/squad/dev-v1.1.json.gz").read_bytes()))
    paragraphs = [article["paragraphs"][0] for article in squad["data"]]
    return write("sample", lines_of({**p["qas"][0], "context": p["context"]} for p in paragraphs))


def forward(model, batch):
    """transformers lets padding into a span's softmax, so those windows go one at a time."""
    if "start" in batch[0] and len(batch) > 1:
        return sum(forward(model, [window]) for window in batch) / len(batch)
    ids, mask = padded([window["ids"] for window in batch], model.config.pad_token_id)
    inputs = {"input_ids": ids, "attention_mask": mask}
    if model.config.model_type == "bert":
        inputs["token_type_ids"] = padded([window["segments"] for window in batch])[0]
    for ours, theirs in {
        "label": "labels",
        "start": "start_positions",
        "end": "end_positions",
    }.items():
        if ours in batch[0]:
            inputs[theirs] = torch.tensor([int(window[ours]) for window in batch])
    return model(**inputs).loss


@pytest.mark.parametrize("task", HEADS)
@pytest.mark.parametrize("family", FAMILIES)
def test_gradients_and_ten_steps_of_adamw_match_transformers(data, family, task):
    model = make_model(data, family, task)
    start = {name: tensor.detach().clone() for name, tensor in model.named_parameters()}
    settings = [
        *PLAIN,
        "model.init=start",
        f"data.train={write_sample(data, task)}",
        "train.learning_rate=1e-3",
    ]
    settings += [
        "data.max_seq_len=96",
        "data.doc_stride=40",
        "train.epsilon=1e-6",
        "train.weight_decay=0.1",
    ]
    batches = by_step(windows(task, *settings))[:10]

    train_text(task, *settings, "train.max_steps=1", "train.beta1=0", "train.clip=0", output="one")
    forward(model, batches[0]).backward()
    assert saved("one").keys() == start.keys()
    assert_match(last_gradients("one"), {name: p.grad for name, p in model.named_parameters()})
    moving = [name for name, p in model.named_parameters() if p.grad.norm() > 1e-5]
    assert len(moving) > len(start) - 5

    groups = [
        {"params": [p for p in model.parameters() if p.dim() == 2], "weight_decay": 0.1},
        {"params": [p for p in model.parameters() if p.dim() == 1], "weight_decay": 0},
    ]
    optimizer = torch.optim.AdamW(groups, lr=1e-3, eps=1e-6)
    for batch in batches:
        optimizer.zero_grad()
        forward(model, batch).backward()
        assert torch.nn.utils.clip_grad_norm_(model.parameters(), 1) > 1
        optimizer.step()
    train_text(task, *settings, "train.max_steps=10", "train.accumulate=2")
    ours, report = HEADS[task].from_pretrained("out/model", output_loading_info=True)
    assert not any(report.values())
    changes = [
        {name: (each.state_dict()[name] - start[name]) for name in moving} for each in (ours, model)
    ]
    assert_match(*changes)
    with torch.no_grad():
        assert abs(forward(ours, batches[0]) - forward(model, batches[0])) < 1e-4


@pytest.mark.parametrize("momentum", [0.95, 0])
def test_five_steps_of_muon_match_pytorch(data, monkeypatch, momentum):
    """PyTorch orthogonalizes in bf16, and is made to stay in fp32."""
    monkeypatch.setattr(torch.Tensor, "bfloat16", torch.Tensor.clone)
    model = make_model(data, "bert", "classify")
    start = {name: tensor.detach().clone() for name, tensor in model.named_parameters()}
    settings = [*PLAIN, "model.init=start", f"data.train={write_sample(data, 'classify')}"]
    settings += ["train.learning_rate=1e-3", "train.epsilon=1e-6", "train.weight_decay=2"]
    settings += ["train.optimizer=muon", f"train.beta1={momentum}", "train.max_steps=5"]

    matrices = {name: p for name, p in model.named_parameters() if p.dim() == 2}
    hidden = [matrices.pop(name) for name in list(matrices) if ".layer." in name]
    assert {tuple(p.shape) for p in hidden} == {(32, 32), (32, 40), (40, 32)}
    vectors = {"params": [p for p in model.parameters() if p.dim() == 1], "weight_decay": 0}
    shared = {"lr": 1e-3, "weight_decay": 2}
    groups = [{"params": list(matrices.values())}, vectors]
    optimizers = [
        torch.optim.Muon(hidden, momentum=momentum, adjust_lr_fn="match_rms_adamw", **shared),
        torch.optim.AdamW(groups, betas=(float(momentum), 0.999), eps=1e-6, **shared),
    ]
    for batch in by_step(windows("classify", *settings))[:5]:
        model.zero_grad()
        forward(model, batch).backward()
        assert torch.nn.utils.clip_grad_norm_(model.parameters(), 1) > 1
        for optimizer in optimizers:
            optimizer.step()
    train_text("classify", *settings)
    moving = [name for name in start if not name.endswith("key.bias")]
    sides = saved("out"), model.state_dict()
    assert_match(*({name: side[name] - start[name] for name in moving} for side in sides))


@pytest.mark.parametrize("family", FAMILIES)
def test_probabilities_and_metrics_of_text_pairs_match_transformers(data, family):
    model, sample = make_model(data, family, "classify"), write_sample(data, "classify")
    train_text(
        "classify",
        "model.init=start",
        f"data.train={sample}",
        "train.learning_rate=0",
        "data.max_seq_len=48",
    )
    rows = [line.split("\t") for line in sample.read_text().splitlines()[1:]]
    tokenizer = transformers.AutoTokenizer.from_pretrained("out/model")
    inputs = tokenizer(
        [row[3] for row in rows],
        [row[4] for row in rows],
        max_length=48,
        truncation=True,
        padding=True,
        return_tensors="pt",
    )
    if family != "bert":
        inputs.pop("token_type_ids", None)
    with torch.no_grad():
        expected = model(**inputs).logits.softmax(1)
    labels = torch.tensor([int(row[0]) for row in rows])
    for folder in "start", "out/model":
        found = objects(run("predict", folder, sample, "data.max_seq_len=48").stdout)
        assert (
            torch.tensor([list(one["probabilities"].values()) for one in found]) - expected
        ).abs().max() < 1e-5
    measured = evaluate("out/model", sample)
    keys = "loss", "accuracy", "f1", "examples", "bad_records"
    assert {key: measured[key] for key in keys} == pytest.approx(
        {
            "loss": float(torch.nn.functional.nll_loss(expected.log(), labels)),
            "accuracy": float((expected.argmax(1) == labels).float().mean()),
            "f1": 100 * f1_score(labels, expected.argmax(1)),
            "examples": 60,
            "bad_records": 0,
        },
        abs=1e-4,
    )


@pytest.mark.parametrize("family", FAMILIES)
def test_mrc_windows_and_logits_match_transformers(data, family):
    model, sample = make_model(data, family, "mrc"), write_sample(data, "mrc")
    tokenizer = transformers.AutoTokenizer.from_pretrained("start")
    cutting = ["data.max_seq_len=96", "data.doc_stride=30", "data.max_query_length=50"]
    ours = iter(windows("mrc", "model.init=start", f"data.train={sample}", *cutting))
    evaluate("start", sample, *cutting, "answer.output=answers")
    best = json.loads(Path("answers/nbest_predictions.json").read_text())
    for record in objects(sample.read_text()):
        question = tokenizer(record["question"], add_special_tokens=False).input_ids
        overlap = 96 - len(question) - tokenizer.num_special_tokens_to_add(pair=True) - 30
        cuts = tokenizer(
            record["question"],
            record["context"],
            truncation="only_second",
            max_length=96,
            stride=overlap,
            return_overflowing_tokens=True,
            return_offsets_mapping=True,
            return_token_type_ids=True,
        )
        logits = []
        for ids, segments, offsets in zip(
            cuts.input_ids, cuts.token_type_ids, cuts.offset_mapping, strict=True
        ):
            assert next(ours)["ids"] == ids
            more = {"token_type_ids": torch.tensor([segments])} if family == "bert" else {}
            with torch.no_grad():
                starts = model(torch.tensor([ids]), **more).start_logits[0].tolist()
            logits += [
                logit
                for logit, offset in zip(starts, offsets, strict=True)
                if offset[0] == best[record["id"]][0]["start"]
            ]
        assert min(abs(logit - best[record["id"]][0]["start_logit"]) for logit in logits) < 1e-4


@pytest.mark.parametrize("precision", [torch.float16, torch.bfloat16])
def test_half_precision_and_old_names_load(data, precision):
    make_model(data, "bert", "classify")
    tensors = {
        name: tensor.to(precision) for name, tensor in load_file("start/model.safetensors").items()
    }
    old = {
        name.removeprefix("bert.")
        .replace("Norm.weight", "Norm.gamma")
        .replace("Norm.bias", "Norm.beta"): tensor
        for name, tensor in tensors.items()
    }
    save_file(old, "start/model.safetensors")
    train_text(
        "classify",
        "model.init=start",
        f"data.train={write_sample(data, 'classify')}",
        "train.learning_rate=0",
    )
    assert all(torch.equal(tensor, tensors[name].float()) for name, tensor in saved().items())
