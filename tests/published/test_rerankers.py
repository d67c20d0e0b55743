"""A published reranker, against transformers and sentence-transformers."""

import csv
import gzip

import peft
import pytest
import torch
import transformers
from program import run, write
from sentence_transformers import CrossEncoder
from texts import lines_of, objects, train_text

RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
CLASSIFIER = transformers.AutoModelForSequenceClassification
OTHER_PAIRS = [
    ("Wie viele Menschen leben in Berlin?", "Berlin hat 3,7 Millionen Einwohner."),
    ("北京在哪里", "北京是中国的首都。"),
    ("где Москва", "Москва — столица России 🙂"),
    ("a passage that is cut short", "word " * 700),
]


@pytest.fixture
def rows(data):
    with gzip.open(data / "text/stsb/stsb_en_dev.csv.gz", "rt", newline="") as file:
        return list(csv.reader(file))[::40]


def our_scores(model, pairs):
    records = [{"id": f"p{n}", "passage": b, "query": a} for n, (a, b) in enumerate(pairs)]
    lines = objects(run("predict", model, write("pairs", lines_of(records))).stdout)
    assert [line["id"] for line in lines] == [record["id"] for record in records]
    return [line["score"] for line in lines]


def their_scores(model, pairs):
    tokenizer = transformers.AutoTokenizer.from_pretrained(RERANKER)
    with torch.no_grad():
        return [
            float(model(**tokenizer(*pair, truncation=True, return_tensors="pt")).logits)
            for pair in pairs
        ]


def test_the_rerankers_scores_are_those_of_transformers(rows):
    pairs = [tuple(row[:2]) for row in rows] + OTHER_PAIRS
    expected = their_scores(CLASSIFIER.from_pretrained(RERANKER), pairs)
    assert our_scores(f"hf:{RERANKER}", pairs) == pytest.approx(expected, abs=1e-4)


def test_a_finetuned_reranker_loads_as_a_cross_encoder_and_in_peft(rows):
    records = [{"query": a, "passage": b, "label": int(float(c) > 3)} for a, b, c in rows]
    settings = f"model.init=hf:{RERANKER}", f"data.train={write('data', lines_of(records))}"
    log = train_text("classify", *settings, "model.lora_rank=4", "train.learning_rate=3e-3").stderr
    assert "the objective is reranker" in log and "the head is new" not in log
    pairs = [tuple(row[:2]) for row in rows[:8]]
    scores = our_scores("out", pairs)
    assert scores != pytest.approx(our_scores(f"hf:{RERANKER}", pairs), abs=0.1)
    assert list(CrossEncoder("out/model").predict(pairs)) == pytest.approx(scores, abs=1e-4)
    adapted = peft.AutoPeftModelForSequenceClassification.from_pretrained("out/adapter")
    assert their_scores(adapted, pairs) == pytest.approx(scores, abs=1e-4)
