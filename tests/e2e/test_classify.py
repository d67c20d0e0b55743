"""Classification: files of labelled texts, tokenizers, and pretrained models."""

import gzip
import itertools
import json
import shutil
from pathlib import Path

import pytest
from cases import marked_cases
from hubs import COMMIT, hub
from program import run, summary, weights, write
from texts import evaluate, objects, text_job, train_text, windows

TEXTS = ['he said "no", twice', '"quoted" at the start', "plain"]
VOCABULARY = '[PAD] [UNK] [CLS] [SEP] he said " no , twice quote ##d at the start plain 你 好 cafe'


@pytest.fixture
def vocabulary():
    return write("vocab.txt", "\n".join(VOCABULARY.split()) + "\n")


def read(content, *settings):
    found = windows(
        "classify", f"data.train={write('data', content)}", "model.tokenizer=vocab.txt", *settings
    )
    return [(" ".join(window["tokens"][1:-1]), window["label"]) for window in found]


def doubled(text):
    return '"' + text.replace('"', '""') + '"'


SPELLINGS = {
    "glue": "sentence\tlabel\n" + "".join(f"{text}\t{i % 2}\n" for i, text in enumerate(TEXTS)),
    "label first": "\ufefflabel\ttext_a\r\n"
    + "".join(f"{i % 2}\t{text}\r\n" for i, text in enumerate(TEXTS)),
    "no header": "".join(f"{i % 2}\t{text}\n" for i, text in enumerate(TEXTS)),
    "pandas": ",text,label\n"
    + "".join(f"{i},{doubled(text)},{i % 2}.0\n" for i, text in enumerate(TEXTS)),
    "quoted tabs": "Text\tLabel\n"
    + "".join(f"{doubled(text)}\t{i % 2}\n" for i, text in enumerate(TEXTS)),
    "semicolons": "sep=;\nReviews\n\nreview;sentiment\n"
    + "".join(f"{doubled(text)};{i % 2}\n" for i, text in enumerate(TEXTS)),
    "lines": "".join(
        json.dumps({"idx": i, "label": i % 2, "text": text}) + "\n" for i, text in enumerate(TEXTS)
    ),
    "indented": "".join(
        json.dumps({"label": i % 2, "paragraphs": [{"n": i}], "text": text}, indent=1)
        for i, text in enumerate(TEXTS)
    ),
    "array": json.dumps([{"label": i % 2, "text": text} for i, text in enumerate(TEXTS)], indent=1),
    "utf-16": (
        "text\tlabel\n" + "".join(f"{text}\t{i % 2}\n" for i, text in enumerate(TEXTS))
    ).encode("utf-16"),
}


@pytest.mark.parametrize("content", SPELLINGS.values(), ids=SPELLINGS)
def test_every_file_layout_gives_the_same_windows(vocabulary, content):
    assert read(content) == [
        ('he said " no " , twice', "0"),
        ('" quote ##d " at the start', "1"),
        ("plain", "0"),
    ]


def test_long_pairs_are_truncated_evenly_and_counted(vocabulary):
    content = "b\tstars\ta\n" + f"{'no ' * 9}\t10\t{'he ' * 9}\nat\t9\t{'the ' * 9}\nat\t9\tthe\n"
    settings = ["fields.a=text", "fields.b=text", "fields.stars=label", "data.max_seq_len=8"]
    assert read(content, *settings) == [
        ("he he [SEP] no no no", "10"),
        ("the the the the [SEP] at", "9"),
        ("the [SEP] at", "9"),
    ]
    assert "2 were truncated" in train_text("classify", "data.train=data", *settings).stderr
    assert json.loads(Path("out/model/config.json").read_text())["label2id"] == {"9": 0, "10": 1}


def test_init_finds_columns_with_other_names():
    write(
        "data",
        "id,body,stars\n" + "".join(f'{i},"so, so {i} it goes",{i % 3}\n' for i in range(40)),
    )
    config = run("init", "data", "--task", "classify").stdout
    assert "id = ignore\nbody = text\nstars = label\n" in config


def test_labels_come_from_a_list_or_a_map(vocabulary):
    content = "text\tlabel\nhe\tyes\nno\t1\n"
    write("map.json", '\ufeff{"no": 1, "maybe": 2, "yes": 0}')
    assert (
        read(content, "model.labels=yes,no")
        == read(content, "model.labels=map.json")
        == [("he", "yes"), ("no", "no")]
    )
    failed = train_text("classify", "data.train=data", "model.labels=a,b", status=1)
    assert 'data:2: field label: "yes" is not among the labels: a, b' in failed.stderr


def test_batches_by_tokens_hold_as_many_as_fit():
    found = windows("classify", "train.batch_tokens=50")
    sizes = [
        [len(w["ids"]) for w in found if w["step"] == step + 1] for step in range(found[-1]["step"])
    ]
    assert all(
        sum(batch) <= 50 < sum(batch) + after[0] for batch, after in itertools.pairwise(sizes)
    )


def test_offsets_count_characters_of_the_original(vocabulary):
    printed = run("tokenize", vocabulary, "--offsets", stdin="\ufeffCAFÉ 你好 Quoted?\r\n\n").stdout
    assert printed == "2:0:0 18:0:4 16:5:6 17:6:7 10:8:13 11:13:14 1:14:15 3:0:0\n2:0:0 3:0:0\n"


@pytest.mark.parametrize(
    "text", ["以σπδ来描述", "台湾ｏｂｕ人民币", "MetertechΣ960", "a  b \u00a0 é"]
)
def test_unknown_and_wide_characters_get_correct_offsets(vocabulary, text):
    printed = run("tokenize", vocabulary, "--offsets", stdin=text).stdout
    ranges = [map(int, token.split(":")[1:]) for token in printed.split()]
    assert "".join(text[start:end] for start, end in ranges) == "".join(text.split())


def test_an_unsupported_tokenizer_is_named():
    write("tokenizer.json", '{"model": {"type": "WordLevel"}}')
    assert "WordLevel" in run("tokenize", ".", stdin="a", status=2).stderr


def hugging_face_copy():
    """Trains a model, and copies it without the files that transformers does not write."""
    train_text("classify", "train.learning_rate=0.01", output="first")
    return shutil.copytree(
        "first/model", "theirs", ignore=shutil.ignore_patterns("model.json", "checksums.json")
    )


def test_a_pretrained_head_is_kept_only_if_its_labels_match():
    hugging_face_copy()
    assert evaluate("theirs", "synth:50") == evaluate("first", "synth:50")
    assert (
        "head is new"
        not in train_text("classify", "model.init=theirs", "train.learning_rate=0").stderr
    )
    assert weights() == weights("first")
    write("data", "a\tx\nb\ty\n")
    assert (
        "head is new: classifier.weight"
        in train_text("classify", "model.init=theirs", "data.train=data", "--fresh").stderr
    )
    assert (
        "head is new: qa_outputs.weight" in train_text("mrc", "model.init=theirs", "--fresh").stderr
    )
    log = train_text("ernie_doc", "model.init=theirs", "train.learning_rate=0", "--fresh").stderr
    name = ".encoder.layer.1.attention.self.query.weight"
    assert (
        "relative positions are new" in log
        and weights()["ernie_doc" + name] == weights("first")["bert" + name]
    )


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        (
            "model.safetensors",
            b"1.output.dense.bias",
            b"1.output.dense.oops",
            "no tensor bert.encoder.layer.1.output.dense.bias",
        ),
        (
            "config.json",
            b'size": 24',
            b'size": 25',
            "layer.0.intermediate.dense.weight has another type or shape",
        ),
        ("config.json", b'"bert"', b'"gpt2"', "model_type gpt2 is not supported"),
        ("config.json", b'"gelu"', b'"silu"', "activation silu is not supported"),
    ],
)
def test_a_pretrained_model_that_does_not_fit_is_refused_with_the_cause(file, old, new, message):
    path = Path(hugging_face_copy(), file)
    path.write_bytes(path.read_bytes().replace(old, new))
    assert (
        message
        in train_text(
            "classify", "model.init=theirs", status=2 if "supported" in message else 1
        ).stderr
    )


def test_a_model_is_downloaded_once_into_the_usual_cache():
    with hub(hugging_face_copy()) as (variables, asked):
        assert (
            "HF_HUB_OFFLINE"
            in run(
                "eval",
                "hf:owner/name",
                "synth:9",
                env={**variables, "HF_HUB_OFFLINE": "1"},
                status=1,
            ).stderr
        )
        assert "404" in run("eval", "hf:owner/other", "synth:9", env=variables, status=1).stderr
        assert json.loads(
            run("eval", "hf:owner/name", "synth:9", env=variables).stdout
        ) == evaluate("theirs", "synth:9")
        asked.clear()
        train_text("classify", "model.init=hf:owner/name", env=variables)
        run("eval", "hf:../name", "synth:9", env=variables, status=2)
        assert asked == ["/owner/name/resolve/main/config.json"]
    assert Path("cache/models--owner--name/snapshots", COMMIT, "model.safetensors").is_symlink()


@pytest.mark.quality
@pytest.mark.no_asan
def test_bert_and_ernie_doc_learn_synthetic_sentiment():
    settings = ["data.train=synth:3000", "data.dev=synth:200,seed=2", "train.learning_rate=0.003"]
    for more in (
        [],
        ["model.type=ernie_doc", "data.max_seq_len=12", "data.doc_stride=10", "model.memory=12"],
    ):
        train_text("classify", *settings, *more, "--fresh")
        assert summary()["dev"]["accuracy"] > 0.9
    assert list(
        objects(run("predict", "out", stdin="the cruel cat .\n").stdout)[0]["probabilities"]
    ) == ["kind", "unkind"]


@pytest.mark.parametrize(
    "name", marked_cases(["sst2/dev", "mrpc/train", "chnsenticorp/dev"], tsan=["sst2/dev"])
)
def test_the_public_files_need_no_settings(data, name):
    path = data / f"text/{name}.tsv.gz"
    counts = json.loads(run("inspect", *text_job("classify", f"data.train={path}"), "-n", 0).stdout)
    assert counts["examples"] == gzip.decompress(path.read_bytes()).count(b"\n") - 1
    assert "task = classify" in run("init", path).stdout


@pytest.mark.parametrize("header", ["Tweet,Sentiment", "message body\tlabel"])
def test_with_two_columns_only_the_label_needs_a_known_name(vocabulary, header):
    content = f"{header}\nhe said,yes\nplain,no\n".replace(",", "\t" if "\t" in header else ",")
    assert read(content) == [("he said", "yes"), ("plain", "no")]
    train_text("classify", "data.train=data")
    assert run("predict", "out", "data").stdout == predicted("he said\nplain\n")


def test_a_first_row_whose_class_looks_like_a_column_name_is_data(vocabulary):
    assert read("he said no\tquality\nplain\tprice\n") == [
        ("he said no", "quality"),
        ("plain", "price"),
    ]
    assert len(read("no\tquality\nplain\tprice\nhe\tquality\n")) == 3


def test_the_log_says_which_of_several_candidate_columns_is_used():
    write("data", "text,category,target,comment\na,x,0,c\nb,y,1,d\nc,z,1,e\n")
    log = train_text("classify", "data.train=data").stderr
    assert "the label is target, and not category" in log and "2 classes: 0, 1" in log
    assert "pairs of text and comment" in log


@pytest.mark.parametrize(
    "record", [{"text": ["a", "b"], "label": 0}, {"text": "a", "label": [0, 1]}]
)
def test_a_list_is_not_taken_for_one_value(record):
    write("data", json.dumps(record))
    failed = train_text("classify", "data.train=data", "model.labels=0,1", status=1)
    assert "more than one value" in failed.stderr


def test_an_unpaired_quote_spans_lines_only_if_they_are_not_complete_rows(vocabulary):
    assert read('text\tlabel\n"he\t0\nno\t1\nat"\t0\n') == [
        ('" he', "0"),
        ("no", "1"),
        ('at "', "0"),
    ]
    assert read('text\tlabel\n"he\nno"\t1\nat\t0\n') == [("he no", "1"), ("at", "0")]


def predicted(text):
    return run("predict", "out", write("lines", text)).stdout


@pytest.mark.parametrize(
    "lines",
    [
        ['"Best film ever', "bad", 'it fits on my 15"', "awful"],
        ["", "good", "", "bad"],
        ["Question, is it good?", "No, it is bad"],
        ["Content, happy", "good", "bad"],
        ["review"],
        ["Bad, quality", "good"],
    ],
)
def test_each_plain_line_gets_its_own_answer(lines):
    train_text("classify")
    records = "".join(json.dumps({"text": line}) + "\n" for line in lines)
    assert predicted("".join(line + "\n" for line in lines)) == predicted(records)


def test_numeric_labels_keep_a_pretrained_head_only_if_they_cover_its_classes():
    write("three", "a,x\nb,y\nc,z\n")
    train_text("classify", "data.train=three", output="first")
    for rows, is_new in ("a,0\nb,1\n", True), ("a,0\nb,1\nc,2\n", False), ("a,x\nb,z\n", False):
        settings = "model.init=first", f"data.train={write('data', rows)}", "--fresh"
        assert ("head is new" in train_text("classify", *settings).stderr) == is_new


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("data.dev=unseen", 'unseen:2: field label: "z" is not among the labels'),
        ("data.test=unlabelled", "unlabelled:2: the label is missing"),
        ("data.dev=-", "can be read only once"),
        ("model.labels=x,y,x", "x twice"),
    ],
)
def test_bad_labels_and_dev_inputs_are_found_before_training(setting, message):
    write("data", "a\tx\nb\ty\n")
    write("unseen", "text\tlabel\na\tz\n")
    write("unlabelled", "index\tsentence\n0\ta\n")
    failed = train_text("classify", "data.train=data", "train.epochs=2", setting, status=None)
    assert failed.returncode in (1, 2)
    assert message in failed.stderr and "training" not in failed.stderr


def test_a_restart_says_which_changes_need_fresh():
    hugging_face_copy()
    train_text("classify", "train.max_steps=2")
    write("data", "a\tx\nb\ty\n")
    for more in [], ["model.init=theirs"]:
        assert "--fresh" in train_text("classify", "data.train=data", *more, status=None).stderr
    train_text("classify", "model.init=theirs", "--fresh")
    assert "model.init has no effect" in train_text("classify", "model.init=first").stderr
