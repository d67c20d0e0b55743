"""A tokenizer's class and options, an export's files and the hub's cache, against transformers and
huggingface_hub."""

import json
from pathlib import Path

import huggingface_hub
import pytest
import torch
import transformers
from foreign_models import edit, foreign_model
from hubs import COMMIT, Hub
from program import run, write
from test_tokenizer_parts import NORMALIZERS, trained
from texts import lines_of, objects, train_text
from token_texts import SCRIPTS, differences, noise
from tokenizers import Tokenizer, processors

WORDS = ["[SEP]", "[CLS]", "<mask>", "<s>", "<e>", "<E>", "Covid", "COVÍD", "[new]", "The"]
LINES = [*SCRIPTS, *noise(200, 5, WORDS)]
LETTERS = "abcdefghijklmnopqrstuvwxyzTé今天"
LISTED = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "<s>", "</s>", "<pad>", "<mask>", "The"]
LISTED += [*LETTERS, *(f"##{letter}" for letter in LETTERS)]
DECODER = {len(LISTED): {"content": "covid", "single_word": True}}
DECODER[len(LISTED) + 1] = {"content": "<e>", "special": True, "rstrip": True}
BERT = {"tokenizer_class": "BertTokenizerFast", "do_lower_case": True}
GENERIC = {"tokenizer_class": "PreTrainedTokenizerFast", "do_lower_case": True}


def write_vocabulary(kind):
    if kind == "list":
        write("start/vocab.txt", "\n".join(LISTED) + "\n")
        return
    tokenizer = Tokenizer.from_str(trained(kind))
    tokenizer.normalizer = NORMALIZERS["xlm-r" if kind == "unigram" else "nfc"]
    if kind == "wordpiece":
        tokenizer.post_processor = processors.BertProcessing(("</s>", 2), ("<s>", 0))
    write("start/tokenizer.json", tokenizer.to_str())


def assert_same_tokens(folder):
    theirs = transformers.AutoTokenizer.from_pretrained(folder)(LINES, return_offsets_mapping=True)
    assert not differences(folder, LINES, theirs["input_ids"], theirs["offset_mapping"])


@pytest.mark.parametrize(
    ("kind", "options", "others"),
    [
        ("list", {**BERT, "strip_accents": False, "tokenize_chinese_chars": False}, {}),
        ("list", {**BERT, "do_basic_tokenize": False, "never_split": ["The"]}, {}),
        ("list", {**BERT, "split_special_tokens": True, "cls_token": "<s>"}, {}),
        ("list", {**BERT, "added_tokens_decoder": DECODER}, {}),
        ("list", {**BERT, "additional_special_tokens": ["[new]"], "entity_token": "<e>"}, {}),
        ("list", BERT, {"added_tokens.json": {"covid": len(LISTED), "<e>": len(LISTED) + 1}}),
        ("list", BERT, {"special_tokens_map.json": {"unk_token": {"content": "<mask>"}}}),
        ("list", {"tokenizer_class": "MPNetTokenizer", "do_lower_case": False}, {}),
        ("unigram", {"tokenizer_class": "XLMRobertaTokenizer", "mask_token": "<pad>"}, {}),
        ("unigram", {**GENERIC, "extra_special_tokens": ["<e>"]}, {}),
        ("bpe", {"tokenizer_class": "RobertaTokenizer", "mask_token": "<pad>"}, {}),
        ("bpe", {**GENERIC, "add_prefix_space": True}, {}),
        ("wordpiece", GENERIC, {}),
    ],
)
def test_a_class_and_its_options_give_the_same_tokens(kind, options, others):
    write_vocabulary(kind)
    for name, content in {"tokenizer_config.json": options, **others}.items():
        write(f"start/{name}", json.dumps(content))
    assert_same_tokens("start")


@pytest.mark.parametrize("kind", ["list", "unigram", "wordpiece"])
def test_transformers_reads_an_export_as_the_program_does(kind):
    """The tokenizer comes with no class, and truncates from the left."""
    write_vocabulary(kind)
    edit("start/tokenizer_config.json", truncation_side="left")
    settings = ["model.tokenizer=start", "data.max_seq_len=24", "train.learning_rate=0.01"]
    train_text("classify", *settings)
    assert_same_tokens("out/model")
    pairs = list(zip(SCRIPTS[:6], ["The end", *SCRIPTS[6:11]], strict=True))
    records = lines_of({"text": first, "text_b": second} for first, second in pairs)
    ours = objects(run("predict", "out", stdin=records).stdout)
    tokenizer = transformers.AutoTokenizer.from_pretrained("out/model")
    model = transformers.AutoModelForSequenceClassification.from_pretrained("out/model").eval()
    for pair, found in zip(pairs, ours, strict=True):
        with torch.no_grad():
            logits = model(**tokenizer(*pair, truncation=True, return_tensors="pt")).logits
        expected = logits.softmax(1)[0].tolist()
        assert list(found["probabilities"].values()) == pytest.approx(expected, abs=1e-6)


def test_each_client_finds_what_the_other_has_cached(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    model = foreign_model("served")
    with Hub(model) as hub:
        place = {"cache_dir": "cache", "endpoint": hub.variables["HF_ENDPOINT"], "token": False}
        huggingface_hub.hf_hub_download("owner/name", "vocab.txt", **place)
        run("predict", "hf:owner/name", "synth:1", env=hub.variables)
        path = huggingface_hub.hf_hub_download("owner/name", "model.safetensors", **place)
    assert len(hub.downloads) == len(set(hub.downloads)) == 4
    assert Path(path).read_bytes() == (model / "model.safetensors").read_bytes()
    missing = huggingface_hub.try_to_load_from_cache("owner/name", "tokenizer.json", "cache")
    assert missing is huggingface_hub._CACHED_NO_EXIST
    report = huggingface_hub.scan_cache_dir("cache")
    assert not report.warnings
    assert [repository.refs["main"].commit_hash for repository in report.repos] == [COMMIT]
