"""Published models under score.precision = int8, against their own fp32 results. Unlike a tiny
random model, they have outliers in their activations."""

import gzip
import json

import numpy as np
import pytest
from program import run, write
from texts import evaluate, lines_of, objects

PRECISIONS = "score.precision=fp32", "score.precision=int8"
STS = "text/stsb/stsb_en_test.csv.gz"


def check_metric(model, path, metric, unit=1):
    exact, rounded = (evaluate(f"hf:{model}", path, each)[metric] / unit for each in PRECISIONS)
    print(f"{model}: {metric} {exact:.4f} in fp32, and {rounded:.4f} in int8")
    assert abs(rounded - exact) <= 0.005


def predictions(model, texts):
    path = write("texts.jsonl", lines_of({"text": text} for text in texts))
    return [objects(run("predict", f"hf:{model}", path, each).stdout) for each in PRECISIONS]


def sentences(data, count):
    with gzip.open(data / "text/sst2/dev.tsv.gz", "rt") as file:
        return [line.split("\t")[0] for line in file][1 : count + 1]


def test_spearman_on_stsb(data):
    check_metric("sentence-transformers/all-MiniLM-L6-v2", data / STS, "spearman")


def test_accuracy_on_sst2(data):
    model = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    check_metric(model, data / "text/sst2/dev.tsv.gz", "accuracy")


def test_f1_on_a_sample_of_squad(data):
    """The first question of each article's first four paragraphs."""
    squad = json.loads(gzip.decompress((data / "text/squad/dev-v1.1.json.gz").read_bytes()))
    paragraphs = [each for article in squad["data"] for each in article["paragraphs"][:4]]
    path = write("qa.jsonl", lines_of(p["qas"][0] | {"context": p["context"]} for p in paragraphs))
    check_metric("distilbert/distilbert-base-cased-distilled-squad", path, "f1", unit=100)


def test_nearly_the_same_entities_are_found(data):
    squad = json.loads(gzip.decompress((data / "text/squad/dev-v1.1.json.gz").read_bytes()))
    texts = [article["paragraphs"][0]["context"][:400] for article in squad["data"]]
    exact, rounded = (
        {
            (i, e["label"], e["start"], e["end"])
            for i, line in enumerate(lines)
            for e in line["entities"]
        }
        for lines in predictions("dslim/bert-base-NER", texts)
    )
    print(f"{len(exact)} entities in fp32, {len(rounded)} in int8, {len(exact & rounded)} in both")
    f1 = 2 * len(exact & rounded) / (len(exact) + len(rounded))
    assert len(exact) > 100 and f1 > 0.97


@pytest.mark.parametrize(
    "model",
    [
        "sentence-transformers/all-mpnet-base-v2",
        "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
        "FacebookAI/xlm-roberta-base",
        "answerdotai/ModernBERT-base",
    ],
)
def test_embeddings_point_the_same_way(model, data):
    """A masked language model gives all texts a large common part, so the mean is taken out."""
    exact, rounded = (
        np.array([line["embedding"] for line in lines])
        for lines in predictions(model, sentences(data, 24))
    )
    exact, rounded = exact - exact.mean(axis=0), rounded - rounded.mean(axis=0)
    norms = np.linalg.norm(exact, axis=1) * np.linalg.norm(rounded, axis=1)
    cosines = (exact * rounded).sum(axis=1) / norms
    median = np.median(cosines)
    print(f"{model}: median {median:.4f}, mean {cosines.mean():.4f}, least {min(cosines):.4f}")
    assert median > 0.99 and cosines.mean() > 0.95
