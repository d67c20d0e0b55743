"""Files in the forms that particular tools write. tests/parity and tests/writers run the tools."""

import json

import pytest
from program import run, write
from texts import lines_of, objects, windows

FIELDS = "[fields]\nclick = label\nuser = category\nprice = number\n"
ROWS = [{"click": 1, "user": "18", "price": 2.5}, {"click": 0, "user": "7", "price": None}] * 2


def inspected(content, *settings, fields=FIELDS, status=0):
    write("input", content)
    config = write("job.conf", fields)
    return run("inspect", "-c", config, "-n", 99, "data.train=input", *settings, status=status)


def decoded(content, *settings, **options):
    return objects(inspected(content, *settings, **options).stdout)


TABLES = {
    "movielens": "1::18::2.5\n0::7::\n" * 2,
    "recbole": "click:float\tuser:token\tprice:float\n" + "1\t18\t2.5\n0\t7\t\n" * 2,
    "numpy": "# click user price\n" + "1.0e+00 1.80e+01 2.5e+00\n0.0e+00 7.0e+00 nan\n" * 2,
    "r": '"click" "user" "price"\n"1" 1 18 2.5\n"2" 0 7 NA\n"3" 1 18 2.5\n"4" 0 7 NA\n',
    "pandas' inf": "click,user,price\n1,18,2.5\n0,7,inf\n1,18,2.5\n0,7,-inf\n",
    "excel's errors": "click,user,price\n1,18,250%\n0,7,#DIV/0!\n1,18,$2.50\n0,7,#N/A\n",
    "postgres": "t\t18\t2.5\nf\t7\t\\N\n" * 2,
    "python's infinity": lines_of(ROWS).replace("null", "Infinity"),
    "comments before lines": "# exported\n// by a job\n" + lines_of(ROWS),
    "comments before an array": "// exported\n" + json.dumps(ROWS, indent=1),
}


@pytest.mark.parametrize("tool", TABLES)
def test_tables(tool):
    assert decoded(TABLES[tool]) == ROWS


@pytest.mark.parametrize(
    ("setting", "separator"), [("::", "::"), ("~|~", "~|~"), (r"\x1f", "\x1f")]
)
def test_a_separator_is_used_whole(setting, separator):
    content = TABLES["movielens"].replace("::", separator)
    assert decoded(content, f"data.separator={setting}") == ROWS


def test_a_stated_header_takes_no_record_from_an_input_without_one():
    rows = "1,18,2.5\n0,7,\n" * 2
    assert decoded(rows[:9], "data.header=true") == ROWS[:1]
    for header in ("", "0,1,2\n", "y,who,cost\n"):
        assert decoded(header + rows, "data.header=true") == ROWS


def test_a_separator_that_is_too_long_is_refused():
    refused = inspected("1,2,3\n", "data.separator=--------", "data.format=csv", status=2)
    assert "up to 7 bytes" in refused.stderr


def test_a_config_that_lists_the_empty_columns_of_a_double_colon_still_works():
    fields = FIELDS.replace("\nuser", "\na = ignore\nuser").replace(
        "\nprice", "\nb = ignore\nprice"
    )
    assert decoded(TABLES["movielens"], "data.separator=::", fields=fields) == ROWS


def test_two_ways_to_split_are_both_shown():
    content = "1;a|b|c;2\n0;d|e|f;3\n"
    log = inspected(content, "fields.click=label 1", "fields.price=category").stderr
    assert "is read as [1] [a|b|c] [2]; data.separator = | would give [1;a] [b] [c;2]" in log
    assert "warning" not in inspected(content).stderr, "1;a is no label"


def test_rows_that_do_not_fit_are_shown_as_they_were_split():
    assert "split into [1] [a] [2] [b] [c]" in inspected("1,a,2,b,c\n" * 3, status=1).stderr


def test_a_hex_id_is_not_a_number_with_an_exponent():
    assert [row["user"] for row in decoded("1,12e45678,1\n0,1e+05,1\n")] == ["12e45678", "100000"]


def test_an_escaped_quote_is_read_even_after_the_sample():
    content = "1,plain,1\n" * 9000 + '0,"27\\" monitor, black",2\n'
    write("input", content)
    shown = run("inspect", "-c", write("job.conf", FIELDS), "-n", 9001, "data.train=input")
    assert objects(shown.stdout)[-1]["user"] == '27" monitor, black'


LISTS = [
    "['a', 'b c']",
    "['a' 'b c']",
    "('a', 'b c')",
    "{'a', 'b c'}",
    '{a,"b c"}',
    'c("a", "b c")',
    "[a, b c]",
    "WrappedArray(a, b c)",
    "array(['a', 'b c'], dtype=object)",
    "[np.str_('a'), np.str_('b c')]",
]


def test_lists_as_programs_print_them():
    content = "".join(f"1\t{cell}\n" for cell in LISTS)
    found = decoded(content, fields="[fields]\nclick = label\ntags = categories\n")
    assert [row["tags"] for row in found] == [["a", "b c"]] * len(LISTS)


@pytest.mark.parametrize(
    ("cell", "advice"), [("a^b^c", "write: categories ^"), ("[film noir]", "write: categories ,")]
)
def test_a_list_that_may_be_split_wrongly_is_warned_of(cell, advice):
    fields = "[fields]\nclick = label\ntags = categories\n"
    assert advice in inspected(f"click\ttags\n1\t{cell}\n", fields=fields).stderr


def test_a_list_that_numpy_has_abbreviated_is_refused():
    fields = "[fields]\nclick = label\ntags = categories\n"
    refused = inspected("click,tags\n1,[1 2 3 ... 7 8 9]\n", fields=fields, status=1)
    assert "NumPy has left items out" in refused.stderr


def test_envelopes_of_debezium_skip_a_delete():
    events = [{"before": None, "after": row, "op": "c"} for row in ROWS]
    events.insert(1, {"before": ROWS[0], "after": None, "op": "d"})
    fields = FIELDS.replace("\n", "\nafter.").removesuffix("after.")
    found = decoded(lines_of(events), "data.unlabelled=skip", fields=fields)
    assert [list(row.values()) for row in found] == [list(row.values()) for row in ROWS]


@pytest.mark.parametrize(
    ("line", "features"),
    [
        ("1 |u :3 :2", [["0", 3], ["1", 2]]),
        ("1 |u city:rome size:2", ["city:rome", ["size", 2]]),
        ("1 |u:2 a b:nan", [["a", 2]]),
        ("|u skipped\n1 1 0 'tag|u a", ["a"]),
    ],
)
def test_vowpal_wabbits_forms(line, features):
    fields = "[fields]\nclick = label\nu = categories\n"
    assert decoded(line + "\n", fields=fields) == [{"click": 1, "u": features}]


def test_libsvms_weights_and_labels():
    fields = "[fields]\nclick = label 2\nf = categories\n"
    found = decoded("2:0.5 3:1\n1:4 7:0.25\n", fields=fields)
    assert found == [
        {"click": 1, "f": ["3"], "(weight)": 0.5},
        {"click": 0, "f": [["7", 0.25]], "(weight)": 4},
    ]
    run("-c", "job.conf", "data.train=input", "job.output=out")
    scores = run("predict", "out", stdin="? 3:1\nrow17 3:1\n2:0.5 3:1\n").stdout.split()
    assert len(scores) == 3 and len(set(scores)) == 1


def test_fasttext():
    texts = [("good, fine film", "pos"), ("dull film", "neg")]
    write("plain.jsonl", lines_of({"text": text, "label": label} for text, label in texts))
    write("labels", "__label__pos good, fine film\ndull film __label__neg\n")
    assert windows("classify", "data.train=labels") == windows("classify", "data.train=plain.jsonl")


CONTEXT = "the cat sat in Lima"
QUESTIONS = [
    {"id": word, "question": "what", "answers": [{"text": word, "answer_start": start}]}
    for word, start in (("cat", 4), ("Lima", 15))
]
FLAT = [question | {"context": CONTEXT} for question in QUESTIONS]
PARAGRAPH = {"context": CONTEXT, "qas": QUESTIONS}
ARTICLES = [{"title": "none", "paragraphs": []}, {"title": "cats", "paragraphs": [PARAGRAPH]}]
SHAPES = {
    "rows under data": json.dumps({"version": "1", "data": FLAT, "more": "x"}),
    "indented rows under data": json.dumps({"data": FLAT}, indent=2),
    "a list of paragraphs": json.dumps([PARAGRAPH]),
    "a paragraph to a line": lines_of([PARAGRAPH]),
    "an empty article": json.dumps({"data": ARTICLES}),
    "a table": "id,question,context,answers\n"
    + "".join(
        f"{word},what,{CONTEXT},\"{{'text': array(['{word}'], dtype=object), "
        f"'answer_start': array([{CONTEXT.index(word)}], dtype=int32)}}\"\n"
        for word in ("cat", "Lima")
    ),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_questions(shape):
    expected = windows("mrc", f"data.train={write('flat.jsonl', lines_of(FLAT))}")
    assert all(window["start"] for window in expected) and len(expected) == 2
    assert windows("mrc", f"data.train={write('input', SHAPES[shape])}") == expected


@pytest.mark.parametrize(
    ("role", "cell", "values"),
    [
        ("categories |", "[it's]|[b]", ["[it's]", "[b]"]),
        ("categories ,", "(it's),(b)", ["(it's)", "(b)"]),
        ("numbers 3", "1,5 2,5", [1.5, 2.5, None]),
        ("numbers 2", "1.200,5", [1200.5, None]),
    ],
)
def test_brackets_and_commas_within_items_do_not_make_a_list(role, cell, values):
    fields = f"[fields]\nclick = label\nprice = number\nlist = {role}\n"
    [row] = decoded(f"click;price;list\n1;2,5;{cell}\n", fields=fields)
    assert row["list"] == values


@pytest.mark.parametrize("count", [1, 2])
def test_a_question_with_a_list_named_data_is_a_record(count):
    record = {"id": "q", "question": "who", "context": "a b", "answers": ["b"]}
    extra = {"data": [{"cell": 1}]}
    write("plain", lines_of([record] * count))
    write("listed", lines_of([record | extra if count == 1 else extra | record] * count))
    found = windows("mrc", "data.train=listed")
    assert found == windows("mrc", "data.train=plain") and len(found) == count


def test_doubled_backslashes_in_quotes_are_named_beside_single_ones_outside():
    assert "data.escape = backslash" in inspected('1,"a,\\\\b",2\n0,c\\d,3\n').stderr
