"""A pretrained model's own settings are obeyed, or refused by name before any download."""

import json
import shutil
from pathlib import Path

import pytest
from foreign_models import edit, foreign_copy, foreign_model, read
from hubs import Hub
from program import checkpoints, run, write
from texts import TINY, lines_of, text_job, text_outcome, train_text, windows
from token_texts import unigram_files

CONFIG, OPTIONS = "config.json", "tokenizer_config.json"
MECAB = {"tokenizer_class": "BertJapaneseTokenizer", "word_tokenizer_type": "mecab"}
WORDS = list("abcdeilnorstu")  # one token each


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return foreign_model(tmp_path_factory.mktemp("models") / "model")


@pytest.fixture
def model(trained):
    return Path(shutil.copytree(trained, "theirs"))


def ids(model, text):
    return [int(word) for word in run("tokenize", model, stdin=text + "\n").stdout.split()][1:-1]


def scores(model, *texts):
    record = dict(zip(["text", "text_b"], texts, strict=False))
    return run("predict", model, stdin=lines_of([record])).stdout


@pytest.mark.parametrize(
    ("file", "changes", "message"),
    [
        (CONFIG, {"model_type": "t5", "is_encoder_decoder": True}, "model_type t5"),
        (CONFIG, {"position_embedding_type": "relative_key"}, "_type relative_key"),
        (CONFIG, {"hidden_act": "swish"}, "activation swish"),
        (CONFIG, {"is_decoder": True}, "is_decoder"),
        (CONFIG, {"add_cross_attention": True}, "add_cross_attention"),
        (CONFIG, {"pruned_heads": {"0": [1]}}, "pruned_heads"),
        (CONFIG, {"quantization_config": {"bits": 4}}, "quantization_config"),
        (CONFIG, {"auto_map": {"AutoModel": "own.Model"}}, "auto_map"),
        (OPTIONS, MECAB, "BertJapaneseTokenizer with the word_tokenizer_type mecab"),
        (OPTIONS, {"tokenizer_class": "XLMRobertaTokenizerFast"}, "is for Unigram"),
        (OPTIONS, {"auto_map": {"AutoTokenizer": ["own.Tokenizer", None]}}, "auto_map"),
        (OPTIONS, {"truncation_side": "middle"}, "truncation_side is middle"),
    ],
)
def test_what_cannot_be_obeyed_is_refused_before_the_download(model, file, changes, message):
    edit(model / file, **changes)
    edit(model / CONFIG, architectures=["BertForMultipleChoice"])
    with Hub(model) as hub:
        for command in (
            ["predict", model, "synth:1"],
            ["predict", "hf:owner/name", "synth:1"],
            text_job("classify", "model.init=hf:owner/name"),
        ):
            said = run(*command, env=hub.variables, status=2).stderr
            assert message in said and "Finetune" not in said
    assert CONFIG in hub.downloads and "model.safetensors" not in hub.downloads


def test_settings_at_their_usual_values_are_accepted(model):
    before = scores(model, "the kind cat")
    edit(model / CONFIG, pruned_heads={}, is_decoder=False, position_embedding_type="absolute")
    edit(model / OPTIONS, model_max_length=int(1e30), never_split=[], extra_special_tokens={})
    assert scores(model, "the kind cat") == before


def test_a_tokenizer_class_in_config_json_counts_and_another_tokenizer_replaces_it(model, trained):
    edit(model / OPTIONS, tokenizer_class=None)
    edit(model / CONFIG, tokenizer_class="BertJapaneseTokenizer")
    assert "BertJapaneseTokenizer" in run("tokenize", model, status=2).stderr
    train_text("classify", f"model.init={model}", f"model.tokenizer={trained}")


def test_finetuning_is_advised_only_where_it_works(model):
    edit(model / CONFIG, architectures=["BertForMultipleChoice"])
    with Hub(model) as hub:
        said = run("predict", "hf:owner/name", "synth:1", env=hub.variables, status=2).stderr
        assert "BertForMultipleChoice" in said and "Finetune it first" in said
        assert "model.safetensors" not in hub.downloads
        train_text("classify", "model.init=hf:owner/name", env=hub.variables)
    (model / "model.safetensors").rename(model / "pytorch_model.bin")
    shutil.rmtree("cache")
    with Hub(model) as hub:
        for name in model, "hf:owner/name":
            said = run("predict", name, "synth:1", env=hub.variables, status=1).stderr
            assert "pickles are not read" in said and "Finetune" not in said


def test_added_tokens_beside_a_vocabulary_are_found_and_exported():
    vocabulary = "[PAD] [UNK] [CLS] [SEP] [MASK] a co ##vid e ##1 < >"
    write("words/vocab.txt", vocabulary.replace(" ", "\n"))
    assert ids("words", "a COVÍD <e1>") == [5, 6, 7, 10, 8, 9, 11]
    edit("words/added_tokens.json", covid=12, **{"<e1>": 13})
    edit("words/special_tokens_map.json", additional_special_tokens=["<e1>"])
    train_text("classify", "model.tokenizer=words")
    for folder in "words", "out/model":
        assert ids(folder, "a COVÍD <e1> <E1>") == [5, 12, 13, 10, 8, 9, 11]
    assert read("out/model/config.json")["vocab_size"] == 14


@pytest.mark.parametrize(("side", "kept"), [("right", slice(8)), ("left", slice(-8, None))])
@pytest.mark.parametrize("key", ["model_max_length", "max_len"])
def test_a_long_text_is_cut_to_the_stated_length_from_the_stated_side(model, key, side, kept):
    long, short = " ".join(WORDS), " ".join(WORDS[kept])
    expected = scores(model, short)
    assert scores(model, long) != expected
    edit(model / OPTIONS, **{"model_max_length": None, key: 10}, truncation_side=side)
    assert scores(model, long) == expected


def test_the_export_states_the_length_that_was_trained(model):
    edit(model / OPTIONS, model_max_length=300)
    for length, stated in ("", 300), (24, 24):
        train_text("classify", f"model.init={model}", f"data.max_seq_len={length}", "--fresh")
        assert read(f"out/model/{OPTIONS}")["model_max_length"] == stated
    train_text("classify", f"model.init={model}", "data.max_seq_len=40", "train.epochs=2")
    assert read(f"out/model/{OPTIONS}")["model_max_length"] == 40


def test_the_second_text_has_its_own_segment_only_if_the_tokenizer_gives_one(model):
    pair = "the kind cat", "a cruel dog"
    before = scores(model, *pair), scores(model, pair[0])
    edit(model / OPTIONS, model_input_names=["input_ids", "attention_mask"])
    assert scores(model, *pair) != before[0] and scores(model, pair[0]) == before[1]


def test_a_model_of_the_first_release_keeps_its_rules(trained):
    old = Path(shutil.copytree(f"{trained}.job/model", "old"))
    texts = " ".join(WORDS), "a cruel dog"
    before = scores(old, *texts)
    (old / "checksums.json").unlink()
    edit(old / OPTIONS, pipeline_tokenizer_version=None, model_max_length=8, **MECAB)
    assert scores(old, *texts) == before
    train_text("classify", f"model.init={old}")
    assert read(f"out/model/{OPTIONS}")["pipeline_tokenizer_version"] == 1
    edit(old / OPTIONS, pipeline_tokenizer_version=3)
    assert "newer version" in run("predict", old, "synth:1", status=1).stderr


def as_first_release(model):
    old = Path(shutil.copytree(model, "old"))
    (old / "checksums.json").unlink()
    edit(old / OPTIONS, pipeline_tokenizer_version=None)
    return old


def wordpiece_json(**parts):
    """A tokenizer.json without a template. Its token 1 is RoBERTa's usual padding token."""
    tokens = ["[CLS]", "[PAD]", "[SEP]", "<unk>", *WORDS, *(f"@@{word}" for word in WORDS)]
    model = {"type": "WordPiece", "unk_token": "<unk>", "continuing_subword_prefix": "@@"}
    model |= {"max_input_chars_per_word": 100, "vocab": {t: i for i, t in enumerate(tokens)}}
    usual = {"normalizer": {"type": "BertNormalizer", "lowercase": True}, "model": model}
    whole = {**usual, "pre_tokenizer": {"type": "BertPreTokenizer"}, **parts}
    write("pieces/tokenizer.json", json.dumps(whole))
    return "model.tokenizer=pieces"


def test_a_job_follows_a_wordpiece_tokenizer_json_that_has_no_template():
    train_text("classify", wordpiece_json(normalizer=None))
    assert ids("out/model", "abc Abc") == ids("pieces", "abc Abc") == [4, 18, 19, 3]


def test_the_first_rules_find_an_added_token_in_the_original_text():
    added = [{"id": 30, "content": "Café", "normalized": True, "single_word": True}]
    train_text("classify", wordpiece_json(added_tokens=added))
    texts = "cAFé", "cafe", "CAFÉ", "жcafé"
    assert [ids("out/model", text) for text in texts] == [[30], [30], [30], [3]]
    old = as_first_release("out/model")
    assert [ids(old, text) for text in texts] == [[30], [3], [3], [3, 30]]


def test_a_roberta_of_the_first_release_gives_the_padding_token_a_position():
    added = [{"id": 1, "content": "[PAD]", "special": True}]
    sizes = {"num_hidden_layers": 1, "hidden_size": 8, "num_attention_heads": 2, "vocab_size": 32}
    edit("roberta.json", model_type="roberta", intermediate_size=8, initializer_range=0.5, **sizes)
    settings = ["model.config=roberta.json", wordpiece_json(added_tokens=added)]
    train_text("classify", *settings, *(size.split("=")[0] + "=" for size in TINY))
    old = as_first_release("out/model")
    assert scores(old, "a b") == scores("out/model", "a b")
    assert scores(old, "a [PAD] b") != scores("out/model", "a [PAD] b")


@pytest.mark.parametrize(
    ("part", "value", "message"),
    [
        ("normalizer", {"type": "ByteLevel"}, "normalizer ByteLevel"),
        ("normalizer", {"type": "Replace", "pattern": {"Regex": "(a|b)c"}}, "expression (a|b)c"),
        ("pre_tokenizer", {"type": "Digits"}, "pre_tokenizer is Digits"),
        ("post_processor", {"type": "TemplateProcessing", "single": []}, "one special token"),
        ("model", {"type": "Unigram", "vocab": [["a", -1]]}, "unk_id"),
    ],
)
def test_a_part_of_tokenizer_json_that_is_not_supported_is_named(part, value, message):
    whole = json.loads(unigram_files()["tokenizer.json"])
    write("tokenizer.json", json.dumps({**whole, part: value}))
    assert message in run("tokenize", "tokenizer.json", status=2).stderr


def test_a_job_carries_a_unigram_tokenizer_through_a_restart_and_its_export():
    for name, content in unigram_files().items():
        write(f"pieces/{name}", content)
    settings = ["model.tokenizer=pieces", "train.schedule=constant", "train.warmup=0"]
    assert "▁the" in {
        token for window in windows("classify", *settings) for token in window["tokens"]
    }
    train_text("classify", *settings, output="unbroken")
    train_text("classify", *settings, "train.max_steps=7")
    expected = ids("pieces", "the ﬁne  cat™ 你")
    shutil.rmtree("pieces")
    train_text("classify", *settings)
    assert 7 in checkpoints() and text_outcome() == text_outcome("unbroken")
    assert ids(foreign_copy("out/model", "copy"), "the ﬁne  cat™ 你") == expected
