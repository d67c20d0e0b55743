"""The task tag against transformers' tiny random models, and its metrics against seqeval."""

import random
import string

import pytest
import tokenizers
import torch
import transformers
from oracles import PLAIN, assert_match, last_gradients, padded, saved
from program import run, summary, write
from seqeval.metrics import accuracy_score, classification_report
from seqeval.metrics.sequence_labeling import get_entities
from tag_oracle import classify_pieces, entities_of_pipeline, first_pieces, line_for, tag_words
from texts import evaluate, lines_of, objects, train_text, windows
from tokenizers import models, normalizers, pre_tokenizers, processors

TAGS = ["O", "B-LOC", "I-LOC", "B-PER", "I-PER"]
WORDS = ["the", "then", "Ann", "Anna's", "in", "Köln", "北京", "U.S.", ",", "42", "a b", "\u200b"]
SPECIALS = ["<s>", "<pad>", "</s>", "<unk>"]
LETTERS = [*string.ascii_letters, *"ö北京.,'42"]
SIZES = {"num_hidden_layers": 2, "hidden_size": 16, "num_attention_heads": 2}
SIZES |= {"pad_token_id": 1, "bos_token_id": 0, "eos_token_id": 2, "initializer_range": 0.3}
HEAD = transformers.AutoModelForTokenClassification


def numbered(pieces):
    return {piece: number for number, piece in enumerate([*SPECIALS, *pieces])}


def wordpiece():
    pieces = numbered([*LETTERS, *(f"##{letter}" for letter in LETTERS), "the", "Ann", "in"])
    tokenizer = tokenizers.Tokenizer(models.WordPiece(pieces, unk_token="<unk>"))
    tokenizer.normalizer = normalizers.BertNormalizer(lowercase=False)
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    return tokenizer


def byte_pairs():
    merges = [("t", "h"), ("th", "e"), ("Ġ", "the"), ("Ġ", "A"), ("n", "n"), ("Ġ", "i")]
    pieces = numbered([*sorted(pre_tokenizers.ByteLevel.alphabet()), *map("".join, merges)])
    tokenizer = tokenizers.Tokenizer(models.BPE(pieces, merges))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    return tokenizer


def unigram():
    pieces = [*SPECIALS, "▁", *LETTERS, "▁the", "▁Ann", "▁in"]
    tokenizer = tokenizers.Tokenizer(models.Unigram([(piece, -1.0) for piece in pieces], 3))
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()]
    )
    return tokenizer


FAMILIES = {
    "bert": (wordpiece, {"intermediate_size": 12}),
    "distilbert": (wordpiece, {"hidden_dim": 12}),
    "mpnet": (wordpiece, {"intermediate_size": 12}),
    "roberta": (byte_pairs, {"intermediate_size": 12}),
    "modernbert": (byte_pairs, {"intermediate_size": 12, "cls_token_id": 0, "sep_token_id": 2}),
    "xlm-roberta": (unigram, {"intermediate_size": 12}),
}


def make_model(family, head=HEAD, tags=TAGS):
    """Saves it in `start`, and returns it with its tokenizer."""
    make_tokenizer, sizes = FAMILIES[family]
    backend = make_tokenizer()
    backend.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0))
    names = "cls_token", "pad_token", "sep_token", "unk_token"
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, **dict(zip(names, SPECIALS, strict=True))
    )
    tokenizer.save_pretrained("start")
    torch.manual_seed(1)
    config = transformers.AutoConfig.for_model(
        family, **SIZES, **sizes, vocab_size=len(tokenizer), id2label=dict(enumerate(tags))
    )
    model = head.from_config(config).eval()
    with torch.no_grad():
        for key, tensor in model.named_parameters():
            spread = 1 if "word_emb" in key else 0.1 * (2 * tensor.dim() - 1)
            tensor.normal_(float("norm.weight" in key.lower()), spread)
    model.save_pretrained("start")
    return model, tokenizer


def write_sample(count, tags=TAGS, words=WORDS):
    rng = random.Random(1)
    sizes = [rng.randrange(2, 12) for _ in range(count)]
    records = [
        {"tokens": ["the", *rng.choices(words, k=size)], "ner_tags": rng.choices(tags, k=size + 1)}
        for size in sizes
    ]
    write("sample", lines_of(records))
    return records


def aligned(tokenizer, record):
    """A record's ids and its tags by piece, as in transformers' guide to token classification."""
    encoded = tokenizer(record["tokens"], is_split_into_words=True)
    tags = [None] * len(encoded.input_ids)
    for word, position in first_pieces(encoded).items():
        tags[position] = record["ner_tags"][word]
    return encoded.input_ids, tags


def loss_of(model, tokenizer, records, weights=None):
    rows, tags = zip(*(aligned(tokenizer, record) for record in records), strict=True)
    ids, mask = padded(rows, 1)
    labels, _ = padded([[TAGS.index(tag) if tag else -100 for tag in row] for row in tags], -100)
    found = model(input_ids=ids, attention_mask=mask, labels=labels)
    if weights is None:
        return found.loss
    return torch.nn.functional.cross_entropy(found.logits.transpose(1, 2), labels, weights)


def predict(folder, *settings):
    return objects(run("predict", folder, "sample", "job.threads=1", *settings).stdout)


JOB = [*PLAIN, "model.init=start", "data.train=sample", "job.threads=1"]
ONE_STEP = ["train.beta1=0", "train.clip=0", "train.learning_rate=0.01", "train.accumulate=2"]


def assert_gradients_match(model, tokenizer, records):
    train_text("tag", *JOB, *ONE_STEP)
    loss = loss_of(model, tokenizer, records)
    loss.backward()
    assert summary()["train"]["loss"] == pytest.approx(loss.item(), abs=1e-5)
    assert saved().keys() == dict(model.named_parameters()).keys()
    assert_match(last_gradients(), {name: p.grad for name, p in model.named_parameters()})


@pytest.mark.parametrize("family", FAMILIES)
def test_gradients_and_the_export_match_transformers(family):
    (model, tokenizer), records = make_model(family), write_sample(6)
    assert_gradients_match(model, tokenizer, records)
    exported, report = HEAD.from_pretrained("out/model", output_loading_info=True)
    assert type(exported) is type(model) and not any(report.values())
    for folder, theirs in ("start", model), ("out/model", exported):
        words = [record["tokens"] for record in records]
        expected = [line_for(each, tag_words(theirs, tokenizer, each)) for each in words]
        assert predict(folder) == expected and any(line["entities"] for line in expected)


def test_class_weights_are_those_of_cross_entropy_and_leave_evaluations_alone():
    (model, tokenizer), records = make_model("bert"), write_sample(6)
    job = "train.class_weights=O:0.2,B-PER:3", "data.dev=sample", "train.learning_rate=0"
    train_text("tag", *JOB, "train.beta1=0", "train.clip=0", *job)
    loss_of(model, tokenizer, records, torch.tensor([0.2, 1, 1, 3, 1])).backward()
    assert_match(last_gradients(), {name: p.grad for name, p in model.named_parameters()})
    plain = loss_of(model, tokenizer, records).item()
    assert summary()["dev"]["loss"] == pytest.approx(plain, abs=1e-5)


def test_the_comparison_notices_one_other_tag():
    (model, tokenizer), records = make_model("bert"), write_sample(6)
    records[0]["ner_tags"][0] = TAGS[TAGS.index(records[0]["ner_tags"][0]) - 1]
    train_text("tag", *JOB, *ONE_STEP)
    loss_of(model, tokenizer, records).backward()
    with pytest.raises(AssertionError, match=r"bert\."):
        assert_match(last_gradients(), {name: p.grad for name, p in model.named_parameters()})


@pytest.mark.parametrize("family", ["bert", "roberta", "modernbert", "xlm-roberta"])
def test_a_new_head_has_the_pieces_that_its_saved_tokenizer_gives(family):
    make_model(family, transformers.AutoModel)
    records = write_sample(30)
    train_text("tag", *JOB, "train.max_steps=1")
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained("out/model")
    found = [(window["ids"], window["tags"]) for window in windows("tag", *JOB)]
    assert found == [aligned(tokenizer, record) for record in records]
    assert tokenizer.tokenize("the") in (["the"], ["Ġthe"], ["▁the"])
    assert (tokenizer.tokenize("the") == ["the"]) == (family == "bert")

    # A text whose words have no punctuation is trained as its list of words is.
    records = write_sample(30, ["O", "B-PER"], ["the", "then", "Ann", "Köln", "42", ","])
    expected = windows("tag", *JOB)
    texts = []
    for record in records:
        line = line_for(record["tokens"], [(tag, 1) for tag in record["ner_tags"]])
        spans = [[each["start"], each["end"], each["label"]] for each in line["entities"]]
        texts.append({"text": " ".join(record["tokens"]), "spans": spans})
    write("sample", lines_of(texts))
    assert windows("tag", *JOB) == expected


def test_a_plain_text_gets_the_entities_of_transformers_pipeline():
    model, tokenizer = make_model("bert")
    tagger = transformers.pipeline("ner", model, tokenizer=tokenizer, aggregation_strategy="first")
    texts = [" ".join(record["tokens"]) for record in write_sample(20)]
    write("sample", "".join(f"{text}\n" for text in texts))
    expected = [{"entities": entities_of_pipeline(tagger, text)} for text in texts]
    assert predict("start") == expected and sum(len(line["entities"]) for line in expected) > 20


def test_a_word_of_a_long_text_is_tagged_in_the_window_where_it_is_most_central():
    model, tokenizer = make_model("bert")
    words = random.Random(1).choices(WORDS[:-1], k=60)
    write("sample", lines_of([{"tokens": words}]))
    encoded = tokenizer(words, is_split_into_words=True, add_special_tokens=False)
    ids, room, step = encoded.input_ids, 20, 15
    spans = [range(at, min(at + room, len(ids))) for at in range(0, len(ids) - room + step, step)]
    scored = {span: classify_pieces(model, [0, *ids[span[0] : span.stop], 2]) for span in spans}
    tagged = []
    for piece in first_pieces(encoded).values():
        span = max(spans, key=lambda span: (min(piece - span[0], span[-1] - piece), len(span)))
        tagged.append(scored[span][1 + piece - span[0]])
    assert len(spans) > 5 and predict("start", "data.max_seq_len=22") == [line_for(words, tagged)]


@pytest.mark.parametrize("positions", ["BI", "BIES", "IE"])
def test_the_metrics_equal_seqevals_on_any_sequence_of_tags(positions):
    tags = ["O", *(f"{position}-{name}" for name in ("a", "b-c") for position in positions)]
    make_model("bert", tags=tags)
    records = write_sample(400, [*tags, "B-other"])
    actual = [record["ner_tags"] for record in records]
    lines = predict("start")
    predicted = [line["tags"] for line in lines]
    for line in lines:
        labels = [entity["label"] for entity in line["entities"]]
        assert labels == [label for label, _, _ in get_entities(line["tags"])]

    found = evaluate("start", "sample", "job.threads=1")
    report = classification_report(actual, predicted, output_dict=True, zero_division=0)
    assert found["accuracy"] == pytest.approx(accuracy_score(actual, predicted))
    assert found["classes"].keys() == {"a", "b-c", "other"} and found["f1"] > 1
    for ours, theirs in ("precision", "precision"), ("recall", "recall"), ("f1", "f1-score"):
        assert found[ours] == pytest.approx(100 * report["micro avg"][theirs])
        for mean in "macro", "weighted":
            assert found[f"{mean}_{ours}"] == pytest.approx(100 * report[f"{mean} avg"][theirs])
        for name, scores in found["classes"].items():
            assert scores[ours] == pytest.approx(100 * report[name][theirs])
            assert scores["support"] == report[name]["support"]
