"""The tokenizers of published models, against transformers' ids and offsets."""

import gzip
import os
import random

import pytest
from token_texts import SCRIPTS, differences, noise
from transformers import AutoTokenizer

MODELS = [
    "cross-encoder/ms-marco-MiniLM-L6-v2",
    "dslim/bert-base-NER",
    "sentence-transformers/all-MiniLM-L6-v2",
    "sentence-transformers/all-mpnet-base-v2",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    "FacebookAI/xlm-roberta-base",
    "answerdotai/ModernBERT-base",
]
LINES = int(os.environ.get("LINES_EACH", 20000))


@pytest.fixture(scope="module")
def texts(data):
    """Lines from each text file of the data folder."""
    chance, found = random.Random(1), []
    paths = sorted((data / "text").rglob("*.gz"))
    for path in paths:
        with gzip.open(path, "rt", newline="\n") as file:
            lines = [line.rstrip("\r") for line in file.read(500000).split("\n")]
        found += [line[:2000] for line in chance.choices(lines, k=LINES // len(paths))]
    return found


@pytest.mark.parametrize("name", MODELS)
def test_ids_and_offsets_are_those_of_transformers(texts, name):
    tokenizer = AutoTokenizer.from_pretrained(name)
    added = sorted(tokenizer.get_added_vocab())
    runs = [
        mark * size for mark in "0.!-a1哈ㅋ" for size in range(1, 40)
    ]  # paths with equal scores
    lines = [*SCRIPTS, *runs, *texts, *noise(LINES, 3, [*added, *map(str.upper, added)])]
    theirs = tokenizer(lines, return_offsets_mapping=True)
    assert not differences(f"hf:{name}", lines, theirs["input_ids"], theirs["offset_mapping"])
