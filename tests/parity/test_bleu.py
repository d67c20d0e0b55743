"""BLEU of texts without spaces between words, against sacreBLEU."""

import random

import pytest
import sacrebleu
from texts import judge

JUDGES = {"zh": "bleu-zh", "char": "char"}
PIECES = [
    *"我们今天去学校看书，。！？（）《》、“”…—・のはをカタ한국ภาษา😀𠀀é",
    *["GPU", "iPhone 15", "3.5", "1,000", "2-3", "a.b", "x-y", ".", ",", "&amp;", "<skipped>"],
    *["(it's)", "５０％", " ", "  ", "\u3000", "\u00a0", "\t"],
]


def assert_equal_scores(tokenizer, rows):
    found, references = zip(*rows, strict=True)
    expected = sacrebleu.corpus_bleu(found, [references], tokenize=tokenizer).score
    assert judge(JUDGES[tokenizer], rows) == [pytest.approx(expected)]


@pytest.mark.parametrize("tokenizer", JUDGES)
def test_bleu_of_corrupted_mixed_texts_matches_sacrebleu(tokenizer):
    chance, rows = random.Random(1), []
    for _ in range(300):
        pieces = chance.choices(PIECES, k=chance.randrange(1, 25))
        found = [chance.choice(PIECES) if chance.random() < 0.2 else piece for piece in pieces]
        rows.append(("".join(found[chance.randrange(3) :]), "".join(pieces)))
    for row in rows:
        assert_equal_scores(tokenizer, [row])
    assert_equal_scores(tokenizer, rows)


@pytest.mark.parametrize("tokenizer", JUDGES)
def test_every_character_is_split_as_sacrebleu_splits_it(tokenizer):
    codes = [*range(1, 0xD800), *range(0xE000, 0x10000), *range(0x1F600, 0x20100), 0x2A6D6, 0x2F800]
    for first in range(0, len(codes), 512):
        references = [f"a b c d{chr(code)}e f" for code in codes[first : first + 512]]
        assert_equal_scores(tokenizer, [(line[:-1] + "g", line) for line in references])
