"""Each normalizer, pre-tokenizer, kind of added token and template, on tiny trained tokenizers,
against Hugging Face's tokenizers."""

import base64
import json
from functools import cache
from pathlib import Path

import pytest
from token_texts import SCRIPTS, charsmap, differences, noise
from tokenizers import AddedToken, Regex, Tokenizer, models, processors, trainers
from tokenizers import normalizers as n
from tokenizers import pre_tokenizers as p

RULES = {"\x01": "", "\t": " ", "™": "TM", "ﬁ": "fi", "ª": "a", "e\u0301": "é", "\u200d": " "}
PRECOMPILED = n.Precompiled(base64.b64decode(charsmap(RULES)))
WORDS = p.Sequence([p.WhitespaceSplit(), p.Metaspace()])
SPECIALS = ["<s>", "<pad>", "</s>", "<unk>"]
ADDED = [
    AddedToken("<mask>", lstrip=True, special=True),
    AddedToken("<r>", rstrip=True, normalized=False),
    AddedToken("fox", single_word=True, normalized=False),
    AddedToken("Éﬁ", normalized=True),
    AddedToken("Éﬁx", normalized=True, single_word=True),
    AddedToken("<l>", normalized=True, lstrip=True),
]
LINES = [*SCRIPTS, *noise(600, 4, [*SPECIALS, *(token.content for token in ADDED), "ÉFI", "efi"])]


@cache
def trained(kind):
    if kind == "unigram":
        tokenizer, splitter = Tokenizer(models.Unigram()), p.Metaspace()
        trainer = trainers.UnigramTrainer(
            vocab_size=500, special_tokens=SPECIALS, unk_token="<unk>", show_progress=False
        )
    elif kind == "bpe":
        tokenizer, splitter = Tokenizer(models.BPE()), p.ByteLevel(add_prefix_space=False)
        trainer = trainers.BpeTrainer(
            vocab_size=500,
            special_tokens=SPECIALS,
            initial_alphabet=p.ByteLevel.alphabet(),
            show_progress=False,
        )
    else:
        tokenizer, splitter = Tokenizer(models.WordPiece(unk_token="<unk>")), p.BertPreTokenizer()
        trainer = trainers.WordPieceTrainer(
            vocab_size=700, special_tokens=SPECIALS, show_progress=False
        )
    tokenizer.pre_tokenizer = splitter
    tokenizer.train_from_iterator([*SCRIPTS, *(line[3:].lower() for line in SCRIPTS)], trainer)
    tokenizer.post_processor = processors.TemplateProcessing(
        "<s> $A </s>", "<s> $A </s> </s> $B </s>", [("<s>", 0), ("</s>", 2)]
    )
    return tokenizer.to_str()


def compare(tokenizer, added=ADDED):
    tokenizer.add_tokens(added)
    tokenizer.save("tokenizer.json")
    theirs = Tokenizer.from_file("tokenizer.json").encode_batch(LINES)
    expected = [one.ids for one in theirs], [one.offsets for one in theirs]
    assert not differences("tokenizer.json", LINES, *expected)
    return expected


NORMALIZERS = {
    "nfc": n.NFC(),
    "nfd": n.NFD(),
    "nfkc": n.NFKC(),
    "nfkd": n.NFKD(),
    "nmt": n.Nmt(),
    "bert": n.BertNormalizer(),
    "precompiled": PRECOMPILED,
    "xlm-r": n.Sequence([PRECOMPILED, n.Strip(left=False), n.Replace(Regex(" {2,}"), "▁")]),
    "albert": n.Sequence([n.Replace("'s", '"'), n.NFKD(), n.StripAccents(), n.Lowercase()]),
    "deberta": n.Sequence([n.Replace(Regex(r"\s{2,}|[\n\r\t]"), " "), n.NFC(), n.Strip()]),
    "llama": n.Sequence([n.Prepend("▁"), n.Replace(" ", "▁")]),
}


@pytest.mark.parametrize("name", NORMALIZERS)
def test_normalizers_of_unigram(name):
    tokenizer = Tokenizer.from_str(trained("unigram"))
    tokenizer.normalizer = NORMALIZERS[name]
    compare(tokenizer)


@pytest.mark.parametrize(
    "splitter",
    [
        None,
        WORDS,
        p.WhitespaceSplit(),
        p.Metaspace(prepend_scheme="first"),
        p.Metaspace(prepend_scheme="never"),
        p.Metaspace("_", split=False),
        p.Sequence([p.WhitespaceSplit(), p.Metaspace(prepend_scheme="first")]),
    ],
)
def test_pre_tokenizers_of_unigram(splitter):
    tokenizer = Tokenizer.from_str(trained("unigram"))
    tokenizer.normalizer, tokenizer.pre_tokenizer = PRECOMPILED, splitter
    compare(tokenizer)


def test_unknown_characters_fall_back_to_the_bytes_that_there_are():
    whole = json.loads(trained("unigram"))
    first = len(whole["model"]["vocab"])
    whole["model"]["vocab"] += [[f"<0x{byte:02X}>", -30.0] for byte in range(0xF0)]
    whole["model"]["byte_fallback"] = True
    ids, _ = compare(Tokenizer.from_str(json.dumps(whole)))
    assert {first + 0xE4, SPECIALS.index("<unk>")} <= {i for line in ids for i in line}


@pytest.mark.parametrize(
    ("kind", "name"), [("bpe", "nfc"), ("wordpiece", "bert"), ("wordpiece", "albert")]
)
def test_normalizers_and_added_tokens_of_the_other_models(kind, name):
    tokenizer = Tokenizer.from_str(trained(kind))
    tokenizer.normalizer = NORMALIZERS[name]
    compare(tokenizer, ADDED + [AddedToken(" " * size) for size in (2, 3, 8) if kind == "bpe"])


def test_the_comparison_notices_another_normalizer():
    tokenizer = Tokenizer.from_str(trained("unigram"))
    tokenizer.normalizer = n.NFC()
    expected = compare(tokenizer)
    path = Path("tokenizer.json")
    path.write_text(path.read_text().replace('"NFC"', '"NFKC"'))
    assert differences(path, LINES, *expected)
