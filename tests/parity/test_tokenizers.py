"""Ids and offsets against Hugging Face's tokenizers. With ALL_TEXTS=1 no text is left out."""

import gzip
import json
import os
import random
import unicodedata

import pytest
from program import run, write
from tokenizers import BertWordPieceTokenizer, ByteLevelBPETokenizer, processors


def strings_in(value):
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from strings_in(item)


@pytest.fixture(scope="module")
def texts(data):
    found = []
    for path in sorted((data / "text").rglob("*.gz")):
        content = gzip.decompress(path.read_bytes()).decode()
        found += strings_in(json.loads(content)) if ".json" in path.name else [content]
    lines = sorted({line.strip("\r") for text in found for line in text.split("\n")})
    if os.environ.get("ALL_TEXTS"):
        return lines
    # Some of SQuAD's paragraphs have runs of spaces, after which offsets are known to drift.
    squad = json.loads(gzip.decompress((data / "text/squad/dev-v1.1.json.gz").read_bytes()))
    whole = {line for text in strings_in(squad) for line in text.split("\n")}
    return sorted(whole) + random.Random(1).sample(lines, 2000)


def noise():
    """Random texts. They use only old characters, since the libraries differ on newer ones."""
    chance = random.Random(2)
    old = [
        c
        for c in map(chr, range(0x30000))
        if unicodedata.ucd_3_2_0.category(c) not in ("Cn", "Cs") and c not in "\r\n"
    ]
    pools = [
        old,
        old[:0x800],
        old[:0x7E],
        [
            "[SEP]",
            "<mask>",
            "</s>",
            " ",
            "  ",
            "'s",
            "'ll",
            "é",
            "e\u0301",
            "İ",
            "ß",
            "😀",
            "x" * 99,
        ],
    ]
    return [
        "".join(chance.choice(chance.choice(pools)) for _ in range(chance.randrange(30)))
        for _ in range(20000)
    ]


def open_tokenizer(folder):
    if folder.name.startswith("bert"):
        return BertWordPieceTokenizer(
            str(folder / "vocab.txt"), lowercase=folder.name != "bert-base-cased"
        )
    tokenizer = ByteLevelBPETokenizer(str(folder / "vocab.json"), str(folder / "merges.txt"))
    tokenizer.add_special_tokens(["<s>", "</s>", "<pad>", "<unk>"])
    tokenizer.post_processor = processors.RobertaProcessing(
        ("</s>", 2), ("<s>", 0), add_prefix_space=False
    )
    return tokenizer


@pytest.mark.parametrize(
    "name", ["bert-base-uncased", "bert-base-cased", "bert-base-chinese", "roberta-base"]
)
def test_ids_and_offsets_match_hugging_faces(data, texts, name):
    folder, lines = data / "text/vocab" / name, ["first", *texts, *noise()]
    tokenizer = open_tokenizer(folder)
    tokenizer.save("tokenizer.json")
    write("lines", "".join(line + "\n" for line in lines))
    found = run("tokenize", "tokenizer.json", "lines", "--offsets").stdout.splitlines()
    listed = run("tokenize", folder, "lines", "--offsets").stdout.splitlines()
    for line, ours, again, theirs in zip(
        lines, found, listed, tokenizer.encode_batch(lines), strict=True
    ):
        assert ours == " ".join(
            f"{i}:{a}:{b}" for i, (a, b) in zip(theirs.ids, theirs.offsets, strict=True)
        ), ascii(line)
        assert again == ours or "<mask>" in line, ascii(line)
