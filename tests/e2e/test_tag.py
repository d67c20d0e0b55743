"""The task tag: the layouts of its data, its windows, its entities, and `init`."""

import csv
import io
import json
import random
from pathlib import Path

import pytest
from program import run, summary, write
from texts import evaluate, lines_of, objects, text_job, train_text, windows

SENTENCES = [
    [("#", "O"), ("Ann", "B-PER"), ("Lee", "I-PER"), (",", "O"), ('"', "O"), ("Köln", "B-LOC")],
    [("#go", "O"), ("to", "O"), ("New", "B-LOC"), ("York", "I-LOC"), ("Bob", "B-PER")],
    [("Bobs", "B-PER")],
    [("12", "O"), ("to", "O"), ("go", "O"), (";", "O")],
] * 3
TAGS = ["O", "B-LOC", "I-LOC", "B-PER", "I-PER"]
PIECES = '[PAD] [UNK] [CLS] [SEP] # , " ; . Ann Lee Köln go to New York Bob ##s 12 The 北 京'
VOCABULARY = "model.tokenizer=vocab.txt"


@pytest.fixture(autouse=True)
def vocabulary():
    write("vocab.txt", PIECES.replace(" ", "\n"))


def conll(line="{word}\t{tag}", before="", after="\n"):
    return "".join(
        before
        + "".join(
            line.format(word=word, tag=tag, number=number) + "\n"
            for number, (word, tag) in enumerate(sentence, 1)
        )
        + after
        for sentence in SENTENCES
    )


def table(rows, **options):
    out = io.StringIO()
    csv.writer(out, **options).writerows(rows)
    return out.getvalue()


def spreadsheet(**options):
    return table([row for sentence in SENTENCES for row in [*sentence, ("", "")]], **options)


def spans_of(sentence):
    spans, at = [], 0
    for word, tag in sentence:
        if tag[0] == "B":
            spans.append([at, 0, tag[2:]])
        if tag != "O":
            spans[-1][1] = at + len(word)
        at += len(word) + 1
    return spans


# A plain text has "#go" as two words, so it is left out of these.
PLAIN = [[pair for pair in sentence if pair[0] != "#go"] for sentence in SENTENCES]
LISTS = [([word for word, _ in each], [tag for _, tag in each]) for each in SENTENCES]
TEXTS = [(" ".join(word for word, _ in each), spans_of(each)) for each in PLAIN]

WORD_LAYOUTS = {
    "tabs": conll(),
    "spaces": conll("{word}   {tag} "),
    "Windows": "\ufeff" + conll().replace("\n", "\r\n"),
    "WNUT": conll(after="\t\n"),
    "many blank lines": "\n" + conll(after=" \n\u00a0\n\n"),
    "no last newline": conll().strip(),
    "CoNLL-2003": "-DOCSTART- -X- -X- O\n\n" + conll("{word} NNP B-NP {tag}"),
    "Label Studio": "-DOCSTART- -X- O\n" + conll("{word} -X- _ {tag}"),
    "GermEval": conll("{number}\t{word}\t{tag}\tO", before="#\tn-tv.de\t[2010-03-25]\n"),
    "MultiCoNER": conll("{word} _ _ {tag}", before="# id 5ae\tdomain=en\n"),
    "MIT": conll("{tag}\t{word}"),
    "header": "Word\tPOS\tTag\n" + conll("{word}\tNN\t{tag}"),
    "CoNLL-U": conll(
        "{number}\t{word}\t_\t{tag}\t_\t_\t0\troot\t_\t_", "# sent_id = 1\n# text = a\tb\n"
    ),
    "sentence ids": table(
        [
            ("sentence_id", "words", "labels"),
            *((number, *pair) for number, each in enumerate(SENTENCES) for pair in each),
        ]
    ),
    "first words with ids": table(
        [
            ("Sentence #", "Word", "POS", "Tag"),
            *(
                ("" if place else f"Sentence: {number}", word, "NN", tag)
                for number, each in enumerate(SENTENCES)
                for place, (word, tag) in enumerate(each)
            ),
        ],
        delimiter="\t",
    ),
    "commas": spreadsheet(),
    "semicolons": spreadsheet(delimiter=";"),
    "quoted tabs": spreadsheet(delimiter="\t"),
    "all quoted": table(
        [row for each in SENTENCES for row in [*each, ()]], delimiter="\t", quoting=csv.QUOTE_ALL
    ),
    "JSON": lines_of({"tokens": w, "pos_tags": [7] * len(w), "ner_tags": t} for w, t in LISTS),
    "JSON array": json.dumps([{"words": w, "labels": t} for w, t in LISTS], indent=1),
    "WikiANN": lines_of({"tokens": w, "ner_tags": t, "spans": ["PER: Ann"]} for w, t in LISTS),
    "text and tags": lines_of({"text": " ".join(w), "tags": " ".join(t)} for w, t in LISTS),
    "pandas": table([("tokens", "ner_tags"), *LISTS]),
    "NumPy": table(
        [
            ("tokens", "tags"),
            *([" ".join(map(repr, each)).join("[]") for each in pair] for pair in LISTS),
        ]
    ),
}


def objects_of(spans, start="start", end="end"):
    return [{start: span[0], end: span[1], "label": span[2]} for span in spans]


def results_of(spans):
    return [
        {"start": start, "end": end, "text": "x", "labels": [name]} for start, end, name in spans
    ]


SPAN_LAYOUTS = {
    "spaCy": lambda text, spans: {"text": text, "entities": spans},
    "Doc.to_json": lambda text, spans: {
        "text": text,
        "ents": objects_of(spans),
        "tokens": [{"id": 0, "start": 0, "end": 1}],
    },
    "Prodigy": lambda text, spans: {
        "text": text,
        "tokens": [{"text": "x", "start": 0, "end": 1}],
        "spans": objects_of(spans[::-1]),
    },
    "doccano": lambda text, spans: {"id": 1, "text": text, "label": spans, "Comments": []},
    "doccano relations": lambda text, spans: {
        "text": text,
        "entities": objects_of(spans, "start_offset", "end_offset"),
        "relations": [],
    },
    "label first": lambda text, spans: {"text": text, "labels": [[c, a, b] for a, b, c in spans]},
    "Label Studio": lambda text, spans: {
        "annotations": [{"result": [{"type": "labels", "value": v} for v in results_of(spans)]}],
        "data": {"text": text},
    },
    "JSON-MIN": lambda text, spans: {"text": text, "label": results_of(spans)},
}


def read(text, *settings):
    """Each window's trained tokens, with their tags."""
    found = windows("tag", VOCABULARY, f"data.train={write('data', text)}", *settings)
    return [[pair for pair in zip(w["tokens"], w["tags"], strict=True) if pair[1]] for w in found]


def first_pieces(sentences):
    pieces = {"#go": "#", "Bobs": "Bob"}
    return [[(pieces.get(word, word), tag) for word, tag in each] for each in sentences]


@pytest.mark.parametrize("layout", WORD_LAYOUTS)
def test_words_are_read_from(layout):
    assert read(WORD_LAYOUTS[layout]) == first_pieces(SENTENCES)


@pytest.mark.parametrize("layout", SPAN_LAYOUTS)
def test_spans_are_read_from(layout):
    assert read(lines_of(SPAN_LAYOUTS[layout](*each) for each in TEXTS)) == first_pieces(PLAIN)


@pytest.mark.parametrize("cell", [lambda spans: list(map(tuple, spans)), objects_of, json.dumps])
def test_spans_are_read_from_the_cells_of_a_table(cell):
    rows = [("text", "entities"), *((text, cell(spans)) for text, spans in TEXTS)]
    assert read(table(rows)) == first_pieces(PLAIN)


def test_fields_name_other_keys():
    text = lines_of({"w": words, "t": tags} for words, tags in LISTS)
    assert read(text, "fields.w=words", "fields.t=tags") == first_pieces(SENTENCES)
    text = lines_of({"body": text, "m": objects_of(spans, "from", "to")} for text, spans in TEXTS)
    fields = "body=text", "m.from=offset", "m.to=end", "m.label=label"
    assert read(text, *(f"fields.{field}" for field in fields)) == first_pieces(PLAIN)


def test_numbers_stand_for_the_listed_tags():
    text = lines_of({"tokens": w, "ner_tags": list(map(TAGS.index, t))} for w, t in LISTS)
    assert read(text, f"model.labels={','.join(TAGS)}") == first_pieces(SENTENCES)
    assert "the tags are numbers" in train_text("tag", "data.train=data").stderr
    ignored = lines_of([{"tokens": ["to", "Ann", "go"], "ner_tags": [-100, 3, 0]}])
    assert read(ignored, f"model.labels={','.join(TAGS)}") == [[("Ann", "B-PER"), ("go", "O")]]


def test_settings_choose_the_columns():
    text = conll("doc 0 {word} {tag} B-NP")
    assert read(text, "data.word_column=3", "data.tag_column=4") == first_pieces(SENTENCES)
    train_text("tag", "data.train=data", "data.word_column=3", "data.tag_column=4")
    assert evaluate("out", "data")["classes"].keys() == {"LOC", "PER"}


def test_a_treebank_gives_its_parts_of_speech_without_contractions_and_empty_nodes():
    rows = ["1-2 Anngo _ _", "1 Ann _ PROPN", "2 go _ VERB", "2.1 Bob _ PROPN", "3 to _ VERB"]
    text = "# sent_id = s-1\n" + "".join(row.replace(" ", "\t") + "\t_" * 6 + "\n" for row in rows)
    assert read(text) == [[("Ann", "PROPN"), ("go", "VERB"), ("to", "VERB")]]
    train_text("tag", "data.train=data", "train.epochs=20", "train.learning_rate=0.02")
    (line,) = objects(run("predict", "out", "data").stdout)
    assert line["id"] == "s-1" and line["tags"] == ["PROPN", "VERB", "VERB"]
    assert [entity["text"] for entity in line["entities"]] == ["Ann", "go", "to"]


def test_words_and_types_may_have_spaces():
    text = conll("{word} {tag}") + "New York B-LOC\nAnn B-first name\n O\nto O\n"
    assert read(text)[-1] == [("New", "B-LOC"), ("Ann", "B-first name"), ("to", "O")]


def test_spans_follow_the_scheme_of_the_listed_tags():
    text = lines_of([{"text": "Ann to New York Lee", "spans": [[0, 3, "X"], [7, 19, "X"]]}])
    for labels, expected in {
        "O,B-X,I-X,E-X,S-X": "S-X O B-X I-X E-X",
        "O,B-X,I-X,L-X,U-X": "U-X O B-X I-X L-X",
        "O,X-B,X-I": "X-B O X-B X-I X-I",
        "O,X": "X O X X X",
    }.items():
        assert [tag for _, tag in read(text, f"model.labels={labels}")[0]] == expected.split()


def test_spans_that_tags_cannot_express_are_repaired_and_counted():
    spans = [[0, 3, "a"], [4, 8, "b"], [5, 13, "c"], [14, 15, "d"], [13, 14, "e"], [15, 16, "d"]]
    text = lines_of([{"text": "Bobs New York 北京.", "spans": spans}])
    assert [tag for _, tag in read(text)[0]] == ["B-a", "B-c", "I-c", "B-d", "B-d", "O"]
    log = train_text("tag", VOCABULARY, "data.train=data").stderr
    for words in "within a word", "overlap", "hold no word", "1 had a span":
        assert words in log


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ({"tokens": ["a", "b"], "ner_tags": ["O"]}, "field ner_tags: it has 1 tag for 2 words"),
        ({"tokens": ["a"]}, "the label is missing"),
        ({"tokens": ["a"], "ner_tags": ["B-x"]}, 'field ner_tags: "B-x" is not among the labels'),
        ({"text": "ab", "spans": [[0, 3, "PER"]]}, "span 1 runs from 0 to 3, and the text has 2 "),
        (
            {"text": "ab", "spans": [{"start": 0, "end": 1}]},
            "its spans have 1 starts, 1 ends and 0",
        ),
        ({"tokens": ["a"], "spans": [[0, 1, "PER"]]}, "it has spans, and no text"),
        ({"ner_tags": ["O"]}, "it has labels, and neither words nor a text"),
    ],
)
def test_a_bad_record_is_named(record, message):
    write("data", WORD_LAYOUTS["JSON"] + lines_of([record]))
    job = "data.train=data", VOCABULARY, f"model.labels={','.join(TAGS)}"
    assert f"data:13: {message}" in train_text("tag", *job, status=1).stderr
    train_text("tag", *job, "data.max_bad=1", "--fresh")
    assert (summary()["examples"], summary()["bad_records"]) == (12, 1)


def test_a_bad_line_of_conll_is_named():
    write("data", conll() + "to\tO\nlonely\n\n" + conll())
    log = train_text("tag", "data.train=data", status=1).stderr
    assert 'data:61: line 2 of the sentence, "lonely", has 1 column, and most have 2' in log
    log = train_text("tag", "data.train=data", "data.format=conll", "data.tag_column=3", status=2)
    assert "has 2 columns, and data.tag_column is 3" in log.stderr
    write("data", "Second batch\n" + conll())
    assert '"Second batch", has 1 column' in train_text("tag", "data.train=data", status=1).stderr


def test_a_mistyped_tag_gets_a_warning():
    write("data", conll() + "to\t0\n")
    assert 'the tag "0" has no B- or I-' in train_text("tag", "data.train=data").stderr


@pytest.mark.parametrize("seed", range(4))
def test_each_word_of_a_long_text_is_trained_once_with_text_on_both_sides(seed):
    rng = random.Random(seed)
    words = [rng.choice(["to", "Bobs", "Bobsss"]) for _ in range(rng.randrange(30, 90))]
    tags = [f"B-{number}" for number in range(len(words))]
    write("data", lines_of([{"tokens": words, "ner_tags": tags}]))
    longest = rng.randrange(10, 30)
    found = windows("tag", VOCABULARY, "data.train=data", f"data.max_seq_len={longest}")
    assert len(found) > 1 and max(len(window["ids"]) for window in found) == longest
    assert [tag for window in found for tag in window["tags"] if tag] == tags
    assert not any(window["tags"][1] for window in found[1:])
    assert not any(window["tags"][-2] for window in found[:-1])


@pytest.mark.distributed
def test_pieces_of_a_file_end_with_sentences():
    write("data", conll("{word} {tag}").replace('"', "to") * 40)
    job = "data.train=data", VOCABULARY, "train.batch_size=64"
    train_text("tag", *job, output="whole")
    train_text("tag", *job, "--trainers", 2, "data.shard=splits", "data.split_size=1024")
    assert summary()["examples"] == 480 and summary()["tokens"] == summary("whole")["tokens"]


@pytest.mark.no_asan
def test_a_model_learns_entities_and_finds_them_in_every_kind_of_input():
    settings = "data.train=synth:10000", "data.dev=synth:200,seed=2", "train.learning_rate=0.01"
    train_text(
        "tag",
        *settings,
        "model.dropout=0",
        "train.batch_size=16",
        "model.width=32",
    )
    assert summary()["dev"]["f1"] > 95

    def found(text):
        lines = objects(run("predict", "out", stdin=text).stdout)
        return [
            [(e["label"], e["text"], e["start"], e["end"]) for e in line["entities"]]
            for line in lines
        ]

    text = "cät with Glen Dale sees road near Sydney ."
    expected = [("person", "Glen Dale", 9, 18), ("place", "Sydney", 34, 40)]
    assert found(f"{text}\n\n{text}\n") == [expected, [], expected]
    assert found((text.replace(" ", "\n") + "\n\n") * 2) == [expected] * 2
    assert found(text.replace(" ", "\tO\n") + "\tO\n") == [expected]
    records = [{"text": text}, {"tokens": text.split()}, {"tokens": []}]
    assert found(lines_of(records)) == [expected, expected, []]
    assert found(lines_of([{"text": f"  {text}", "tokens": text.split()}]))[0][0][2] == 11

    line = run("predict", "out", stdin=lines_of([{"id": 7, "tokens": ["cat", "near", "Avon"]}]))
    (line,) = objects(line.stdout)
    assert (line["id"], line["tags"]) == ("7", ["O", "O", "B-place"])

    # An entity of a type that the model lacks counts as missed.
    spans = [[9, 18, "person"], [24, 28, "way"], [34, 40, "place"]]
    result = evaluate("out", write("gold", lines_of([{"text": text, "spans": spans}])))
    assert (result["precision"], result["f1"]) == (100, 80)
    assert result["classes"]["way"] == {"precision": 0, "recall": 0, "f1": 0, "support": 1}


def test_a_head_is_kept_if_it_has_the_tags_of_the_data():
    train_text("tag", f"data.train={write('data', conll())}", output="first")
    config = json.loads(Path("first/model/config.json").read_text())
    assert list(config["id2label"].values()) == TAGS
    write("fewer", conll().replace("LOC", "PER"))
    assert "head is new" not in train_text("tag", "model.init=first", "data.train=fewer").stderr
    write("other", conll().replace("LOC", "GPE"))
    log = train_text("tag", "model.init=first", "data.train=other", "--fresh").stderr
    assert "the head is new: classifier.weight" in log


@pytest.mark.parametrize(
    "text",
    [
        *(WORD_LAYOUTS[name] for name in ("WNUT", "CoNLL-2003", "commas", "JSON", "pandas")),
        *(WORD_LAYOUTS[name] for name in ("sentence ids", "first words with ids")),
        WORD_LAYOUTS["CoNLL-U"].replace("B-", "N").replace("I-", "V").replace("\tO\t", "\tX\t"),
        lines_of({"tokens": w, "ner_tags": list(map(TAGS.index, t))} for w, t in LISTS),
        lines_of({"forms": [f"w{word}" for word in w], "bio": t} for w, t in LISTS),
        *(lines_of(SPAN_LAYOUTS[name](*t) for t in TEXTS) for name in ("doccano", "Label Studio")),
    ],
    ids=range(12),
)
def test_init_recognises_tags(text):
    made = run("init", write("data", text))
    assert "task = tag" in made.stdout and not made.stderr
    write("made.conf", made.stdout)
    counted = run("inspect", "-c", "made.conf", "model.init=", "data.dev_share=", "-n", 0)
    assert json.loads(counted.stdout)["records"] == len(SENTENCES)


def test_init_leaves_texts_with_a_class_to_classify():
    texts = [f"Ann has the old red shirt number {number} on" for number in range(40)]
    sizes = "".join(f"{text}\tsize_{'SML'[number % 3]}\n" for number, text in enumerate(texts))
    intents = lines_of(
        {"text": text, "label": "ab"[number % 2], "entities": objects_of([(0, 3, "PER")])}
        for number, text in enumerate(texts)
    )
    for content in sizes, intents:
        assert "task = classify" in run("init", write("data", content)).stdout
    assert "task = tag" in run("init", "data", "--task", "tag").stdout


@pytest.mark.no_asan
def test_a_table_with_sentence_ids_is_read_in_whole_sentences():
    rows = "".join(f"{number},Ann,B-PER\n{number},Lee,I-PER\n" * 9 for number in range(4000))
    write("data", "sentence_id,word,tag\n" + rows)
    job = "data.train=data", VOCABULARY
    counted = run("inspect", *text_job("tag", *job, "data.shard=splits"), "-n", 0)
    assert json.loads(counted.stdout)["records"] == 4000

    train_text("tag", *job, "train.max_steps=1")
    lines = objects(run("predict", "out", stdin="sent_id,word\na,Ann\na,Lee\nb,Bob\n").stdout)
    assert [(line["id"], len(line["tags"])) for line in lines] == [("a", 2), ("b", 1)]
    quoted = windows(
        "tag", VOCABULARY, f"data.train={write('q', WORD_LAYOUTS['first words with ids'])}"
    )
    assert quoted[0]["tokens"].count('"') == 1


def test_init_takes_the_list_that_label_names():
    write(
        "data",
        lines_of({"tokens": [f"w{each}" for each in w], "ner_tags": t, "pos": t} for w, t in LISTS),
    )
    lines = run("init", "data", "--label", "pos").stdout.splitlines()
    roles = {line.split()[0]: line.split()[2] for line in lines if " = " in line}
    assert [roles[name] for name in ("tokens", "ner_tags", "pos")] == ["words", "ignore", "tags"]


@pytest.mark.parametrize("layout", ["CoNLL-2003", "pandas"])
def test_converted_words_and_spans_are_read_alike(layout):
    write("words", WORD_LAYOUTS[layout])
    write("spans", lines_of(SPAN_LAYOUTS["Label Studio"](*each) for each in TEXTS))
    for name, sentences in ("words", SENTENCES), ("spans", PLAIN):
        run("convert", *text_job("tag", f"data.train={name}"), "converted")
        assert read(Path("converted").read_bytes()) == first_pieces(sentences)


@pytest.mark.mock_kafka
def test_a_message_holds_sentences_of_conll(cluster):
    messages = conll().split("\n\n")[:-1]
    cluster.ask("topic t 1")
    for message in messages:
        cluster.send("t", 0, message)
    found = windows("tag", VOCABULARY, f"data.train={cluster.address('t')}", "kafka.stop=end")
    assert [list(filter(None, window["tags"])) for window in found] == [tags for _, tags in LISTS]
