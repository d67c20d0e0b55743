"""Input formats: each format, files as spreadsheets and editors save them, and bad records."""

import csv
import gzip
import io
import json
import os
import tarfile
from pathlib import Path

import pytest
from cases import slow_cases
from containers import recordio, tensor, tensor_record
from killing import kill_repeatedly
from program import CTR, NAMES, clicks, job, outcome, run, summary, train, weights, write

FIELDS = "[fields]\nclick = label\nprice = number\nuser = category\ncity = category\n"
HEADER = ["click", "price", "user", "city"]
TABLE = [
    ["1", "2.5", "5", "Köln"],
    ["0", "1200.25", "17", "New York, NY"],
    ["0", "", "5", 'the "big"\napple'],
    ["1", "-3", "", "São Paulo"],
] * 3
CLEAN = [
    {"click": int(a), "price": float(b) if b else None, "user": c or None, "city": d}
    for a, b, c, d in TABLE
]


def csv_text(rows, **dialect):
    csv.writer(out := io.StringIO(), **{"lineterminator": "\n", **dialect}).writerows(rows)
    return out.getvalue()


def changed(column, change):
    return [HEADER, *([*row[:column], change(row[column]), *row[column + 1 :]] for row in TABLE)]


def decoded(content, *settings, fields=FIELDS, status=0):
    write("input", content)
    config = write("fields.conf", fields)
    shown = run("inspect", "-c", config, "-n", 999, "data.train=input", *settings, status=status)
    return shown.stderr if status else [json.loads(line) for line in shown.stdout.splitlines()]


USUAL = csv_text([HEADER, *TABLE])
SAVED = {
    "clean": USUAL,
    "no header": csv_text(TABLE),
    "tabs": csv_text([HEADER, *TABLE], delimiter="\t"),
    "bom": USUAL.encode("utf-8-sig"),
    "utf-16": USUAL.encode("utf-16"),
    "utf-16 without a bom": USUAL.encode("utf-16-be"),
    "windows-1252": USUAL.encode("cp1252"),
    "crlf": USUAL.replace("\n", "\r\n"),
    "all quoted": csv_text([HEADER, *TABLE], quoting=csv.QUOTE_ALL),
    "decimal commas": csv_text(changed(1, lambda price: price.replace(".", ",")), delimiter=";"),
    "thousands": csv_text(changed(1, lambda price: price.replace("1200", "1,200"))),
    "spaces after commas": "\n".join(
        ", ".join(csv_text([[cell]]).strip() if cell else "" for cell in row)
        for row in [HEADER, *TABLE]
    ),
    "title rows": "Clicks by city\nExported on 1 March, 2026\n\n" + USUAL,
    "blank lines": "\n" + USUAL.replace("Köln\n", "Köln\n\n,,,\n") + "\n\n",
    "repeated headers": csv_text([HEADER, *TABLE[:4], HEADER, *TABLE[4:]]),
    "another order and case": csv_text(
        [row[::-1] for row in [[name.upper() for name in HEADER], *TABLE]]
    ),
    "another column": csv_text([["", *HEADER], *([str(i), *row] for i, row in enumerate(TABLE))]),
    "NA": csv_text(changed(1, lambda price: price or "NA")),
    "null": csv_text(changed(2, lambda user: user or "null")),
    "5.0 for 5": csv_text(changed(2, lambda user: user and user + ".0")),
    "-1 and 1": csv_text(changed(0, {"0": "-1", "1": "+1"}.get)),
    "true and false": csv_text(changed(0, {"0": "False", "1": "TRUE"}.get)),
    "yes and no": csv_text(changed(0, {"0": "no", "1": "Yes"}.get)),
    "no final newline": USUAL[:-1],
    "json": "".join(json.dumps(row) + "\n" for row in CLEAN),
    "json array": json.dumps(CLEAN),
    "json array from windows": json.dumps(CLEAN, indent=2).replace("\n", "\r\n").encode("utf-16"),
    "json array with a bom": ("\n" + json.dumps(CLEAN, indent=0)).encode("utf-8-sig"),
    "json array of long records": json.dumps([{**r, "x": "]}" * 40000} for r in CLEAN], indent=1),
    "indented json": "".join(json.dumps(row, indent="\t") + "\n" for row in CLEAN),
    "json with numbers for ids": "\r\n".join(
        json.dumps(
            {**row, "user": row["user"] and int(row["user"]), "more": {"x": [1]}},
            ensure_ascii=False,
        )
        for row in CLEAN
    ),
}


@pytest.mark.parametrize("name", SAVED)
def test_each_csv_and_json_variant_decodes_to_the_same_records(name):
    assert decoded(SAVED[name]) == CLEAN


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        ('click,price,user,city\n1,"1,200",a,b\n', "set data.decimal"),
        ("click,prize,user,city\n1,2,a,b\n", 'no column "price"'),
        ("click,price,user,city,user\n1,2,a,b,c\n", '"user" twice'),
        ("click,price,user,city\n2,1,a,b\n", "input:2: field click"),
        ("click,price,user,city\n1,1e99,a,b\n", "input:2: field price"),
        ("click,price,user,city\n1,1,a,b\n1,1,a\n1,1,a,b\n", "input:3: expected 4 cells"),
        ('click,price,user,city\n1,1,a,"b\n1,1,a,b\n', "input:2: a quote"),
        ("1,2,a,b,c,d\n0,2,a,b,c,d\n", "6 cells"),
        (json.dumps([*CLEAN[:2], {"click": 2}], indent=1), "input:14: field click"),
        (json.dumps([*CLEAN[:2], {"click": 2}]), "input:3: field click"),
        ('[{"click": 1},\nnull, {"click": 0}]', "input: line 2: record 2 is not a JSON object"),
        ('[{"click": 1}]\n1,2,a,b\n', "input: line 2: record 2 is not a JSON object"),
        ('[{"click": 1}, {"click": 0}', "truncated: the JSON stops after 2 records"),
        ('{"click": 1, "price": 2}\n{"click": 1, "price"', "input:2: not JSON"),
    ],
)
def test_ambiguous_or_malformed_input_is_refused_with_its_cause(content, reason):
    assert reason in decoded(content, status=1)


def test_a_config_may_have_crlf_odd_spacing_and_other_encodings():
    untidy = "# Zoë's\r\n[Fields] \r\n\tclick=label\r\nprice = number  # €\r\n\r\n"
    untidy += "user = category\r\ncity = category"
    for encoding in "utf-8-sig", "utf-16", "cp1252":
        assert decoded(USUAL, fields=untidy.encode(encoding)) == CLEAN


def test_vw_has_namespaces_values_weights_and_tags():
    fields = "[fields]\ny = label\nw = weight\ntag = id\n"
    fields += "user = categories\nad = categories\nage = number\n"
    lines = "1 2.5 'first|user a b:0.5 |ad:2 x |n age:31\n-1 |ad y:3\n"
    assert decoded(lines, fields=fields) == [
        {"y": 1, "w": 2.5, "tag": "first", "user": ["a", ["b", 0.5]], "ad": [["x", 2]], "age": 31},
        {"y": 0, "w": 1, "tag": None, "user": [], "ad": [["y", 3]], "age": None},
    ]


def whole_rows(count):
    """Rows that every format can hold: no cell is empty, and the ids are decimal."""
    rows = (row.split("\t") for row in clicks(count).splitlines())
    return [[int(cell or "0", 16 if i > 13 else 10) for i, cell in enumerate(row)] for row in rows]


def named(row):
    return list(zip(NAMES, row, strict=True))


def lines_of(spell):
    return lambda rows: "".join(spell(row) + "\n" for row in rows)


def tensors_of(rows):
    columns = [[[cell] for cell in column] for column in zip(*rows, strict=True)]
    return tensor_record(
        *(tensor("f" if 0 < i < 14 else "q", column, i > 13) for i, column in enumerate(columns))
    )


FORMATS = {
    "jsonl": lines_of(lambda row: json.dumps(dict(named(row)))),
    "multislot": lines_of(lambda row: " ".join(f"1 {cell}" for cell in row)),
    "slot:feasign": lines_of(lambda row: " ".join(f"{n}:{cell}" for n, cell in named(row))),
    "feasign:slot": lines_of(lambda row: " ".join(f"{cell}:{n}" for n, cell in named(row)[::-1])),
    "vw": lines_of(
        lambda row: (
            f"{row[0]} |i "
            + " ".join(
                f"{n}:{cell}" if n[0] == "I" else f"|{n} {cell}" for n, cell in named(row)[1:]
            )
        )
    ),
    "libffm": lines_of(
        lambda row: (
            f"{row[0]} "
            + " ".join(
                f"{i}:0:{cell}" if i < 13 else f"{i}:{cell}:1" for i, cell in enumerate(row[1:])
            )
        )
    ),
    "tensors": lambda rows: recordio(
        "fluid-snappy", [tensors_of(rows[at : at + 50]) for at in range(0, len(rows), 50)], 3
    ),
}


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_is_recognised_and_resumes_to_the_same_bits(name):
    rows = whole_rows(1000)
    train("data.train=-", stdin=csv_text(rows), output="csv")
    write("input", FORMATS[name](rows))
    train("data.train=input", "train.max_steps=17")
    train("data.train=input")
    assert outcome() == outcome("csv")


@pytest.mark.kills
@pytest.mark.parametrize("name", slow_cases(FORMATS.keys(), sample=["jsonl", "tensors"]))
def test_every_format_gives_the_same_bits_through_kills(name):
    rows = whole_rows(6000)
    train("data.train=-", stdin=csv_text(rows), output="csv")
    write("input", FORMATS[name](rows))
    kill_repeatedly(job("data.train=input"), 10)
    train("data.train=input")
    assert outcome() == outcome("csv")


@pytest.mark.kills
@pytest.mark.no_asan
def test_libsvm_equals_json_through_kills():
    rows = whole_rows(6000)
    config = write("sparse.conf", "[fields]\ny = label\nx = categories\n")
    train(
        "data.train=-",
        stdin=lines_of(lambda row: json.dumps({"y": row[0], "x": row[14:]}))(rows),
        config=config,
        output="json",
    )
    write("input", lines_of(lambda row: f"{row[0]} " + " ".join(f"{i}:1" for i in row[14:]))(rows))
    kill_repeatedly(job("data.train=input", config=config), 10)
    train("data.train=input", config=config)
    assert weights() == weights("json")


@pytest.mark.kills
def test_convert_trains_to_the_same_bits_through_kills():
    write("log.tsv", clicks(6000))
    weighted = "fields.I1=weight"
    run("convert", "-c", CTR, "data.train=log.tsv", weighted, "log.recordio")
    train("data.train=log.tsv", weighted, output="text")
    kill_repeatedly(job("data.train=log.recordio", weighted), 10)
    train("data.train=log.recordio", weighted)
    assert outcome() == outcome("text")
    assert "fields" in train("data.train=log.recordio", "--fresh", status=1).stderr


def test_convert_overwrites_only_recordio_files():
    write("text", "words")
    os.mkfifo("fifo")
    os.mkdir("folder")
    for name in "text", "fifo", "folder":
        assert "left alone" in run("convert", "-c", CTR, name, status=2).stderr


def test_multislot_names_the_slot_that_does_not_fit():
    fields = "[fields]\nids = categories\ndense = numbers 2\nclick = label\n"
    good = "2 7 8 2 0.5 1 1 0\n"
    assert decoded(good + "0 2 3 4 1 1\n", fields=fields) == [
        {"ids": ["7", "8"], "dense": [0.5, 1], "click": 0},
        {"ids": [], "dense": [3, 4], "click": 1},
    ]
    for line, reason in [
        ("1 7 3 1 2 3 1 0", "input:4: field dense: expected 2 values, and the count is 3"),
        ("1 7 2 1 2", "input:4: field click: the line ends before"),
        ("9 7", "input:4: field ids: the count is 9"),
    ]:
        assert reason in decoded(good * 3 + line, fields=fields, status=1)


def with_bad_rows(count, *places):
    rows = clicks(count).splitlines()
    for place in places:
        rows[place - 1] = "1\t1\t1\t1\ttwelve" + "\t" * 35
    return "\n".join(rows) + "\n"


def test_a_bad_record_is_named_by_file_member_line_and_field():
    write("day_3", with_bad_rows(3000, 2345))
    with tarfile.open("logs.tgz", "w:gz") as archive:
        archive.add("day_3")
    failed = train("data.train=logs.tgz", status=1).stderr
    assert 'logs.tgz::day_3:2345: field I4: "twelve" is not a number' in failed
    assert "data.max_bad" in failed
    train("data.train=logs.tgz", "data.max_bad=1")
    assert (summary()["examples"], summary()["bad_records"]) == (2999, 1)


@pytest.mark.kills
@pytest.mark.parametrize("shuffle", slow_cases(["false", "true"], quick=["true"]))
def test_bad_records_are_kept_once_each_through_kills(shuffle):
    places = range(50, 6000, 100)
    write("log.gz", gzip.compress(with_bad_rows(6000, *places).encode()))
    settings = [
        "data.train=log.gz",
        "data.max_bad=1%",
        f"train.shuffle={shuffle}",
        "train.shuffle_window=500",
    ]
    kill_repeatedly(job(*settings), 10)
    train(*settings)
    rejects = [json.loads(line) for line in Path("out/rejects.jsonl").read_text().splitlines()]
    assert [reject["place"] for reject in rejects] == [f"log.gz:{place}" for place in places]
    assert all("twelve" in reject["record"] for reject in rejects)
    assert (
        "data.max_bad"
        in train("data.train=log.gz", "data.max_bad=0.9%", "--fresh", status=1).stderr
    )
    assert (
        "log.gz:5950" in train("data.train=log.gz", "data.max_bad=59", "--fresh", status=1).stderr
    )


def test_error_messages_do_not_pass_on_terminal_escapes():
    assert "\x1b" not in decoded("click,price,user,city\n1,\x1b[2J,a,b\n", status=1)
