"""Objectives, their metrics and LoRA, against transformers, PEFT, scikit-learn and SciPy."""

import json
import random
from itertools import groupby

import numpy as np
import peft
import pytest
import torch
import transformers
from objectives import FILLERS, TAGS, records, settings_of
from oracles import PLAIN, assert_match, by_step, last_gradients, padded, saved
from program import run, write
from scipy import stats
from sklearn import metrics
from texts import evaluate, lines_of, objects, train_text, windows

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *TAGS, *FILLERS]
SIZES = {"num_hidden_layers": 2, "hidden_size": 16, "num_attention_heads": 2, "pad_token_id": 0}
CLASSIFIER = transformers.AutoModelForSequenceClassification
HEADS = {
    "single_label": {"id2label": dict(enumerate(["none", "rare", "some"]))},
    "multi_label": {
        "id2label": dict(enumerate(TAGS)),
        "problem_type": "multi_label_classification",
    },
    "regression": {"num_labels": 1, "problem_type": "regression"},
    "reranker": {"num_labels": 1, "sbert_ce_default_activation_function": "torch.nn.Identity"},
}
ONE_STEP = ["train.max_steps=1", "train.beta1=0", "train.clip=0"]


def make_model(family="bert", kind=CLASSIFIER, **head):
    torch.manual_seed(1)
    inner = {"hidden_dim" if family == "distilbert" else "intermediate_size": 24}
    special = dict.fromkeys(["bos_token_id", "cls_token_id", "eos_token_id", "sep_token_id"], 2)
    config = transformers.AutoConfig.for_model(
        family, **SIZES, **inner, **head, **special, vocab_size=len(WORDS), initializer_range=0.3
    )
    model = kind.from_config(config).eval()
    model.save_pretrained("start")
    write("start/vocab.txt", "\n".join(WORDS) + "\n")
    write("start/tokenizer_config.json", json.dumps({"tokenizer_class": "BertTokenizer"}))
    return model


def inputs_of(model, batch):
    ids, mask = padded([window["ids"] for window in batch], model.config.pad_token_id)
    inputs = {"input_ids": ids, "attention_mask": mask}
    if model.config.model_type == "bert":
        inputs["token_type_ids"] = padded([window["segments"] for window in batch])[0]
    return inputs


def gradients(model):
    return {name: tensor.grad for name, tensor in model.named_parameters()}


def their_loss(model, objective, batch, given, weights):
    """Without class weights, it is the loss of transformers itself where that has one."""
    inputs, functions = inputs_of(model, batch), torch.nn.functional
    if objective == "regression":
        return model(**inputs, labels=torch.tensor([record["score"] for record in given])).loss
    if objective == "single_label":
        labels = torch.tensor([["none", "rare", "some"].index(each["label"]) for each in given])
        return functions.cross_entropy(model(**inputs).logits, labels, weight=weights)
    if objective == "reranker":
        labels = torch.tensor([[float(record["label"])] for record in given])
    else:
        labels = torch.tensor([[float(tag in each["labels"]) for tag in TAGS] for each in given])
    if objective == "multi_label" and weights is None:
        return model(**inputs, labels=labels).loss
    logits = model(**inputs).logits
    return functions.binary_cross_entropy_with_logits(logits, labels, pos_weight=weights)


@pytest.mark.parametrize(
    ("objective", "weights"),
    [
        ("single_label", [0.5, 3, 1]),
        ("multi_label", None),
        ("multi_label", [2, 0.5, 1, 7]),
        ("regression", None),
        ("reranker", [3]),
    ],
)
def test_gradients_and_outputs_match_transformers(objective, weights):
    model, given = make_model(**HEADS[objective]), records(objective, 24)
    settings = [*PLAIN, *settings_of(objective, 24), "model.init=start", "train.batch_size=24"]
    batch = windows("classify", *settings)
    if weights:
        settings.append(f"train.class_weights={','.join(map(str, weights))}")
    train_text("classify", *settings, *ONE_STEP, "train.accumulate=2", "train.learning_rate=0.01")
    their_loss(model, objective, batch, given, weights and torch.tensor(weights).float()).backward()
    assert_match(last_gradients(), gradients(model))
    with pytest.raises(AssertionError):
        assert_match(
            last_gradients(), {name: 1.01 * each for name, each in gradients(model).items()}
        )

    ours, report = CLASSIFIER.from_pretrained("out/model", output_loading_info=True)
    assert not any(report.values())
    with torch.no_grad():
        logits = ours(**inputs_of(ours, batch)).logits
        loss = their_loss(ours, objective, batch, given, None)
    expected = {"single_label": logits.softmax(1), "multi_label": logits.sigmoid()}
    lines = objects(run("predict", "out", f"{objective}.jsonl").stdout)
    found = [
        [line["score"]] if "score" in line else [*line["probabilities"].values()] for line in lines
    ]
    assert (torch.tensor(found) - expected.get(objective, logits)).abs().max() < 1e-5
    assert evaluate("out", f"{objective}.jsonl")["loss"] == pytest.approx(float(loss), abs=1e-5)


def scored(objective, seed):
    """A random model's predictions and metrics, on records with whole weights from 1 to 3."""
    make_model(**HEADS[objective])
    chance = random.Random(seed)
    given = [each | {"w": chance.randint(1, 3)} for each in records(objective, 150, seed)]
    given += given[:30]  # so that scores tie
    label = next(key for key in ("label", "labels", "score") if key in given[0])
    texts = ["query", "passage"] if objective == "reranker" else ["text"]
    fields = [
        *(f"fields.{name}=text" for name in texts),
        f"fields.{label}=label",
        "fields.w=weight",
    ]
    arguments = "start", write("data", lines_of(given)), *fields
    return given, objects(run("predict", *arguments).stdout), evaluate(*arguments)


@pytest.mark.parametrize("seed", [1, 2])
@pytest.mark.parametrize("objective", ["single_label", "multi_label"])
def test_metrics_by_class_match_scikit_learn(objective, seed):
    given, lines, found = scored(objective, seed)
    weights, names = [record["w"] for record in given], [*HEADS[objective]["id2label"].values()]
    if objective == "single_label":
        actual, predicted = ([each["label"] for each in side] for side in (given, lines))
        matrix = metrics.confusion_matrix(actual, predicted, sample_weight=weights)
        assert found["confusion"] == {"classes": names, "counts": matrix.tolist()}
    else:
        actual, predicted = (
            [[tag in each["labels"] for tag in TAGS] for each in side] for side in (given, lines)
        )
        wrong = metrics.hamming_loss(actual, predicted, sample_weight=weights)
        exact = metrics.accuracy_score(actual, predicted, sample_weight=weights)
        assert (found["accuracy"], found["exact_match"]) == pytest.approx((1 - wrong, 100 * exact))
    for average in None, "micro", "macro", "weighted":
        expected = metrics.precision_recall_fscore_support(
            actual, predicted, average=average, sample_weight=weights, zero_division=0
        )
        for key, theirs in zip(("precision", "recall", "f1"), expected, strict=False):
            by_class = [found["classes"][name][key] for name in names]
            assert found.get(f"{average}_{key}", by_class) == pytest.approx(100 * theirs)


@pytest.mark.parametrize("seed", [1, 2])
def test_correlations_match_scipy(seed):
    given, lines, found = scored("regression", seed)
    actual, predicted = (
        np.repeat([each["score"] for each in side], [record["w"] for record in given])
        for side in (given, lines)
    )
    expected = {
        "pearson": stats.pearsonr(actual, predicted)[0],
        "spearman": stats.spearmanr(actual, predicted)[0],
        "rmse": metrics.root_mean_squared_error(actual, predicted),
        "mae": metrics.mean_absolute_error(actual, predicted),
    }
    assert {key: found[key] for key in expected} == pytest.approx(expected, abs=1e-6)


def test_ranking_metrics_match_scikit_learn():
    make_model(**HEADS["reranker"])
    given = list({(r["query"], r["passage"]): r for r in records("reranker", 500)}.values())
    lines = objects(run("predict", "start", write("data", lines_of(given))).stdout)
    rows = sorted(
        (r["query"], -line["score"], r["label"]) for r, line in zip(given, lines, strict=True)
    )
    each = []
    for _, group in groupby(rows, lambda row: row[0]):
        _, scores, labels = zip(*group, strict=True)
        scores = -np.array(scores)
        if any(labels):
            ndcg = metrics.ndcg_score([labels], [scores], k=10)
            each.append(
                (1 / (labels.index(1) + 1), metrics.average_precision_score(labels, scores), ndcg)
            )
    found = evaluate("start", "data")
    assert found["queries"] == len(each) > 20
    assert [found[key] for key in ("mrr", "map", "ndcg_at_10")] == pytest.approx(np.mean(each, 0))


def as_ours(name):
    for part in "base_model.model.", ".default", ".modules_to_save":
        name = name.replace(part, "")
    return name


LORA_CASES = [("bert", "all-linear"), ("distilbert", ""), ("roberta", "key,intermediate.dense")]
LORA_CASES += [("mpnet", ""), ("modernbert", "all-linear")]


@pytest.mark.parametrize(("family", "targets"), LORA_CASES)
def test_peft_loads_the_adapter_and_has_our_outputs_and_gradients(family, targets):
    """The adapters are trained for three steps first, since B starts at zero."""
    make_model(family, **HEADS["multi_label"])
    settings = [*PLAIN, *settings_of("multi_label", 24), "model.init=start", *ONE_STEP[1:]]
    settings += ["model.lora_rank=3", "model.lora_alpha=5", f"model.lora_targets={targets}"]
    settings += ["train.learning_rate=0.02", "model.attention_dropout=0"]
    batches = by_step(windows("classify", *settings))
    train_text("classify", *settings, "train.max_steps=3")
    base = CLASSIFIER.from_pretrained("start")
    model = peft.PeftModel.from_pretrained(base, "out/adapter", is_trainable=True).eval()
    merged, report = CLASSIFIER.from_pretrained("out/model", output_loading_info=True)
    assert not any(report.values())
    lines = objects(run("predict", "out", "multi_label.jsonl").stdout)[:6]
    found = torch.tensor([[*line["probabilities"].values()] for line in lines])
    with torch.no_grad():
        inputs = inputs_of(merged, batches[0])
        for each in model, merged:
            assert (each(**inputs).logits.sigmoid() - found).abs().max() < 1e-5
        with model.disable_adapter():
            assert (model(**inputs).logits.sigmoid() - found).abs().max() > 1e-2

    train_text("classify", *settings, "train.max_steps=4")
    their_loss(model, "multi_label", batches[3], records("multi_label", 24)[18:], None).backward()
    theirs = {as_ours(name): each for name, each in gradients(model).items() if each is not None}
    assert theirs.keys() == last_gradients().keys() < saved().keys()
    assert_match(last_gradients(), theirs)


def test_peft_loads_an_adapter_for_questions():
    """PEFT's wrapper for questions drops token_type_ids, so its base_model is called."""
    make_model(kind=transformers.AutoModel)
    given = [{"question": "red car", "context": "the old red bus", "answers": ["bus"]}] * 12
    settings = "model.init=start", f"data.train={write('data', lines_of(given))}"
    train_text("mrc", *settings, "model.lora_rank=2", "train.learning_rate=0.02")
    merged = transformers.AutoModelForQuestionAnswering.from_pretrained("out/model")
    model = peft.AutoPeftModelForQuestionAnswering.from_pretrained("out/adapter")
    inputs = inputs_of(merged, windows("mrc", *settings)[:1])
    with torch.no_grad():
        assert (
            model.base_model(**inputs).start_logits - merged(**inputs).start_logits
        ).abs().max() < 1e-5
