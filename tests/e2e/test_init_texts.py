"""What `pipeline init` guesses for texts: the task, the columns and the pretrained model."""

import json

import pytest
from guesses import counts, guess, init, refusal, rows_of, sentence, table
from program import write
from texts import TINY, lines_of

GERMAN = ["der", "film", "das", "hotel", "war", "ist", "nicht", "sehr", "gut", "und", "aber", "mit"]


def examples():
    """How many records the printed config reads, with a tokenizer that it learns from them."""
    return counts("model.init=", "data.dev_share=", *TINY)["examples"]


def flag(rng):
    return rng.randrange(2)


def words(rng, count):
    return sentence(rng, length=count)


# A row, and the roles of its columns.
TABLES = {
    "query and passage": (
        lambda r: {"query": words(r, 2), "passage": sentence(r), "label": flag(r)},
        ["text", "text", "label"],
    ),
    "title beside content": (
        lambda r: {"title": words(r, 4), "content": sentence(r), "label": flag(r)},
        ["text", "text", "label"],
    ),
    "comment_text": (
        lambda r: {"id": f"{r.getrandbits(60):x}", "comment_text": sentence(r), "toxic": flag(r)},
        ["ignore", "text", "label"],
    ),
    "verdict": (
        lambda r: {"channel": r.choice("ab"), "body": sentence(r), "verdict": r.choice("xyz")},
        ["ignore", "text", "label"],
    ),
    "reviews": (
        lambda r: {"user": r.randrange(99), "reviewText": sentence(r), "stars": r.randint(1, 5)},
        ["ignore", "text", "label"],
    ),
    "unknown names": (
        lambda r: {"v1": r.choice(["ham", "spam"]), "v2": sentence(r)},
        ["label", "text"],
    ),
}


@pytest.mark.parametrize("writer", [table, lines_of])
@pytest.mark.parametrize("name", TABLES)
def test_prose_under_any_name_is_classified(name, writer):
    make, roles = TABLES[name]
    rows = rows_of(make, 60)
    found = guess(writer(rows))
    assert (found["job.task"], found.roles(*rows[0]), found.log) == ("classify", roles, "")
    assert examples() == 60


@pytest.mark.parametrize("line", ["text,label\n", "", "__label__{1} {0}\n"])
def test_usual_names_and_fasttext_need_no_fields(line):
    header, line = ("", line) if "{" in line else (line, "{},{}\n")
    found = guess(header + "".join(rows_of(lambda r: line.format(sentence(r), r.choice("ab")), 60)))
    assert (found["job.task"], found.log, examples()) == ("classify", "", 60)
    assert "[fields]" not in found.text


def test_the_label_may_be_named_and_a_doubt_is_reported():
    rows = rows_of(lambda r: {"text": sentence(r), "rude": flag(r), "funny": flag(r)}, 60)
    assert "could also be: funny" in guess(table(rows)).log
    found = guess(table(rows), "--label", "funny")
    assert (found.roles(*rows[0]), found.log) == (["text", "ignore", "label"], "")


def test_a_column_that_spells_out_the_label_is_no_second_text():
    names = ["not good at all", "so and so", "very good indeed"]
    rows = rows_of(lambda r: {"body": sentence(r), "stars": r.randrange(3)}, 60)
    found = guess(table([row | {"meaning": names[row["stars"]]} for row in rows]))
    assert found.roles("body", "stars", "meaning") == ["text", "label", "ignore"]


def test_labels_that_are_phrases_are_no_translations():
    names = ["book a flight", "cancel my order", "ask for help"]
    found = guess(table(rows_of(lambda r: {"said": sentence(r), "intent": r.choice(names)}, 60)))
    assert (found["job.task"], found.roles("said", "intent")) == ("classify", ["text", "label"])


def test_a_click_log_with_titles_stays_a_click_log():
    rows = rows_of(lambda r: {"user": r.randrange(30), "title": words(r, 4), "label": flag(r)})
    assert guess(table(rows))["job.task"] == "ctr"


MULTILINGUAL = "FacebookAI/xlm-roberta-base"
LANGUAGES = {
    "english": (sentence, "distilbert/distilbert-base-uncased"),
    "loanwords": (lambda r: sentence(r) + " café", "distilbert/distilbert-base-uncased"),
    "chinese": (
        lambda r: sentence(r, "这家酒店很好电影不错服务差", 14, ""),
        "google-bert/bert-base-chinese",
    ),
    "japanese": (lambda r: sentence(r, "この映画はとても良かったです", 14, ""), MULTILINGUAL),
    "russian": (lambda r: sentence(r, ["фильм", "был", "очень", "хороший"]), MULTILINGUAL),
    "german": (lambda r: sentence(r, GERMAN), MULTILINGUAL),
}


@pytest.mark.parametrize("language", LANGUAGES)
def test_the_model_fits_the_language(language):
    make, model = LANGUAGES[language]
    found = guess(table(rows_of(lambda r: {"body": make(r), "label": flag(r)}, 60)))
    assert found["model.init"] == f"hf:{model}"


@pytest.mark.parametrize(
    ("labels", "unlabelled"),
    [
        ([0, 1, 2, -1], -1),
        (["yes", "no", "-"], "-"),
        ([0, 1] * 15 + [-1], -1),
        (["a", "b", None], None),
        ([1, -1], "none"),
        ([1, 0, -1], "none"),
        ([2, 1, -1, -2], "none"),
        (["+", "-"], "none"),
    ],
)
def test_marks_for_no_label_are_skipped_and_classes_are_not(labels, unlabelled):
    rows = rows_of(lambda r: {"text": sentence(r), "label": r.choice(labels)}, 120)
    found = guess(lines_of(rows))
    assert found["data.unlabelled"] == (None if unlabelled == "none" else "skip")
    assert examples() == sum(row["label"] != unlabelled for row in rows)


def pairs(label, first="a", second="b"):
    return rows_of(lambda r: {first: sentence(r), second: sentence(r), "label": label(r)}, 60)


def scores(rng, count, most=5):
    return [round(most * rng.random(), 2) for _ in range(count)]


def with_label_columns(rng):
    flags = {name: flag(rng) for name in ("toxic", "obscene", "threat")}
    return {"id": f"{rng.getrandbits(60):x}", "comment_text": sentence(rng)} | flags


OBJECTIVES = {
    "scores": ("regression", lambda: table(pairs(lambda r: round(5 * r.random(), 2)))),
    "score lists": ("regression", lambda: lines_of(pairs(lambda r: scores(r, 3)))),
    "a flag first": ("regression", lambda: lines_of(pairs(lambda r: [flag(r), *scores(r, 2)]))),
    "soft labels": ("multi_label", lambda: lines_of(pairs(lambda r: scores(r, 3, most=1)))),
    "lists": ("multi_label", lambda: lines_of(pairs(lambda r: r.sample("wxyz", 2)))),
    "cells": ("multi_label", lambda: table(pairs(lambda r: ",".join(r.sample("wxyz", 2))))),
    "columns": ("multi_label", lambda: table(rows_of(with_label_columns, 60))),
    "passages": ("reranker", lambda: table(pairs(flag, "query", "passage"))),
}


@pytest.mark.parametrize("kind", OBJECTIVES)
def test_the_objective_fits_the_labels(kind):
    objective, make = OBJECTIVES[kind]
    assert guess(make())["model.objective"] == objective
    assert examples() == 60


def question(rng):
    answers = {"text": ["Lima"], "answer_start": [3]}
    return {"context": f"In Lima {sentence(rng)}", "question": words(rng, 4), "answers": answers}


def squad(rows):
    groups = [{"context": row["context"], "qas": [row]} for row in rows]
    return json.dumps({"data": [{"paragraphs": groups}]})


SHAPES = {
    "squad": squad,
    "paragraphs": lambda rows: json.dumps([{"context": r["context"], "qas": [r]} for r in rows]),
    "rows": lambda rows: json.dumps({"data": rows}),
    "lines": lines_of,
    "table": table,
}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("unanswerable", [0, 15])
def test_questions_without_an_answer_get_a_threshold(shape, unanswerable):
    rows = rows_of(question, 30)
    for row in rows[len(rows) - unanswerable :]:
        row["answers"] = {"text": [], "answer_start": []}
    found = guess(SHAPES[shape](rows))
    assert (found["job.task"], found.log, examples()) == ("mrc", "", 30)
    assert found["answer.null_threshold"] == ("0" if unanswerable else None)
    assert "[fields]" not in found.text


def test_questions_under_other_names_come_before_their_context():
    rows = rows_of(
        lambda r: {"passage": f"Lima {sentence(r)}", "query": words(r, 4), "answer": "Lima"}, 30
    )
    found = guess(table(rows))
    assert (found["job.task"], found.roles(*rows[0])) == ("mrc", ["text", "text", "answer"])
    assert found.text.index("query =") < found.text.index("passage =") and examples() == 30


PAIRS = rows_of(lambda r: {"en": sentence(r), "de": sentence(r, GERMAN)}, 40)


@pytest.mark.parametrize("flags", [[], ["--task", "translate"]])
@pytest.mark.parametrize(
    ("content", "prefix"),
    [
        (lines_of({"id": n, "translation": pair} for n, pair in enumerate(PAIRS)), "translation."),
        (table(PAIRS), ""),
        (table(PAIRS, delimiter="\t"), ""),
    ],
    ids=["hugging face", "csv", "tsv"],
)
def test_pairs_of_languages_are_translated(content, prefix, flags):
    found = guess(content, *flags)
    assert (found["job.task"], found.roles(prefix + "en", prefix + "de")) == (
        "translate",
        ["text"] * 2,
    )
    assert examples() == len(PAIRS)


@pytest.mark.parametrize("arguments", [[], ["a.de"], ["data.train_target=a.de"]])
def test_two_aligned_files_are_translated(arguments):
    for side in "en", "de":
        write(f"a.{side}", "".join(pair[side] + "\n" for pair in PAIRS))
    found = init("a.en", *arguments)
    keys = ["job.task", "data.train", "data.train_target"]
    assert ([found[key] for key in keys], examples()) == (["translate", "a.en", "a.de"], len(PAIRS))


def test_labelled_files_of_two_languages_are_not_aligned():
    for side in "en", "de":
        write(
            f"a.{side}.csv", table([{"text": p[side], "label": n % 2} for n, p in enumerate(PAIRS)])
        )
    assert init("a.en.csv")["job.task"] == init("a.en.csv", "a.de.csv")["job.task"] == "classify"


@pytest.mark.parametrize("task", ["classify", "mrc", "translate"])
def test_a_file_that_is_not_of_the_named_task_is_shown(task):
    message = refusal(table(rows_of(lambda r: {"click": flag(r), "age": 30}, 9)), "--task", task)
    assert f"the task {task}" in message and "age [30]" in message
