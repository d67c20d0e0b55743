"""The settings that `pipeline init` prints: the layout, and those of its command line."""

import csv
import json

import pytest
from guesses import counts, guess, init, rows_of, sentence, table
from program import run, summary, write
from texts import TINY, lines_of

ROWS = rows_of(
    lambda r: {
        "click": r.randrange(2),
        "title": r.choice(['27" monitor, black', "cable", "a;b"]),
        "price": round(r.random(), 2),
    }
)
PLAIN = [row | {"title": "cable"} for row in ROWS]
EUROPEAN = table(PLAIN, delimiter=";").replace(".", ",")

# An input, and its separator, header, quotes, escape and decimal mark.
LAYOUTS = {
    "excel": (table(ROWS), [",", "true", "true", "double", "point"]),
    "spark": (
        table(ROWS, doublequote=False, escapechar="\\", quoting=csv.QUOTE_NONNUMERIC),
        [",", "true", "true", "backslash", "point"],
    ),
    "european": (EUROPEAN, [";", "true", None, None, "comma"]),
    "hive": (table(PLAIN, header=False, delimiter="\1"), [r"\x01", "false", None, None, "point"]),
    "json": (lines_of(ROWS), [None] * 5),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_the_layout_is_printed_as_far_as_the_sample_settles_it(name):
    content, expected = LAYOUTS[name]
    found = guess(content)
    keys = ["separator", "header", "quotes", "escape", "decimal"]
    assert [found[f"data.{key}"] for key in keys] == expected
    assert (found["data.format"], found.log, counts()["examples"]) == ("auto", "", len(ROWS))


def test_the_printed_layout_breaks_no_input_of_another_format():
    guess(table(PLAIN))
    others = [
        table(PLAIN, delimiter="\t"),
        table(PLAIN, False, delimiter="\t"),
        EUROPEAN,
        lines_of(PLAIN),
    ]
    shown = run("inspect", "-c", "job.conf", "-n", 300).stdout
    for content in others:
        other = f"data.train={write('other', content)}"
        assert run("inspect", "-c", "job.conf", "-n", 300, other).stdout == shown
    run("-c", "job.conf", "job.output=out", "job.device=cpu", "data.test=other")
    assert summary()["test"]["examples"] == len(PLAIN)
    scores = run("predict", "out/model", "data").stdout
    for content in *others, table(PLAIN, header=False):
        assert run("predict", "out/model", stdin=content).stdout == scores


def test_a_later_file_without_the_header_keeps_its_first_record():
    guess(table(PLAIN))
    later = f"data.train={write('later', table(PLAIN, header=False))}"
    shown = run("inspect", "-c", "job.conf", "-n", 0, later)
    assert f'"examples": {len(PLAIN)},' in shown.stdout and "data.header" in shown.stderr


def test_a_text_tasks_layout_breaks_no_input_of_another_format():
    rows = rows_of(lambda r: {"text": sentence(r) + ', "so" it is', "label": r.choice("ab")}, 40)
    assert guess(table(rows))["data.separator"] == ","
    write("other", "text\tlabel\n" + "".join(f'"{row["text"]}\t{row["label"]}\n' for row in rows))
    assert counts("model.init=", *TINY, "data.dev_share=", "data.train=other")["examples"] == 40


def test_a_choice_on_which_the_inputs_differ_is_left_open():
    write("parts/0.csv", table(PLAIN))
    write("parts/1.csv", table(PLAIN, header=False))
    found = init("parts")
    assert (found["data.header"], found["data.separator"]) == (None, ",")
    assert counts()["examples"] == 2 * len(PLAIN)


def test_a_second_separator_that_fits_is_named():
    found = guess("".join(f"{n % 2};a{n % 3},b{n % 5}\n" for n in range(40)))
    assert found["data.separator"] is None and "data.separator = ," in found.log


def test_settings_of_every_section_reach_the_config():
    given = {
        "job.output": "my #1 run",
        "job.seed": "7",
        "data.separator": "comma",
        "data.where": "price > 0.5",
        "fields.price": "category",
        "model.type": "fm",
        "train.epochs": "2",
        "table.admit_after": "2",
    }
    crosses = ["model.cross=title*price", "model.cross=price*price"]
    found = guess(table(ROWS), *(f"{key}={value}" for key, value in given.items()), *crosses)
    assert {key: found[key] for key in given} == given and len(found.values("model.cross")) == 2
    assert counts()["examples"] == sum(row["price"] > 0.5 for row in ROWS)


def test_a_secret_is_left_to_the_environment():
    found = guess(table(ROWS), "kafka.sasl.password=hunter2")
    assert found["kafka.sasl.password"] == "${KAFKA_SASL_PASSWORD}"
    assert "hunter2" not in found.text + found.log and "KAFKA_SASL_PASSWORD" in found.log


def test_fields_that_are_given_name_the_columns_of_a_table_without_a_header():
    fields = ["fields.y=label", "fields.name=category", "fields.cost=number"]
    found = guess(table(PLAIN, header=False), *fields)
    assert found.roles("y", "cost", "column1") == ["label", "number", None]
    assert counts()["positives"] == sum(row["click"] for row in PLAIN)


def test_odd_names_stay_names():
    names = ["#1", "a=b", 'say "hi"', "Ad\nGroup", "${HOME}", "[x]", "it's", "a..b", "é" * 99]
    rows = rows_of(lambda r: {"click": r.randrange(2)} | {name: r.choice("abc") for name in names})
    assert guess(table(rows)).log == ""
    values = counts()["values"]
    assert [values[name.replace("\n", " ")]["used"] for name in names] == [300] * len(names)


def test_a_name_that_would_be_a_range_is_left_out_with_a_warning():
    found = guess(table([row | {"2019..2021": 1} for row in PLAIN]))
    assert '"2019..2021" is left out' in found.log
    assert list(json.loads(run("inspect", "-c", "job.conf", "-n", 0).stdout)["values"]) == list(
        ROWS[0]
    )
