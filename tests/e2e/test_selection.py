"""data.where and data.explode, which turn records into fewer or more examples."""

import json
import operator
import random

import pytest
from containers import recordio
from killing import kill_repeatedly
from launchers import mpirun, needs_mpi
from program import run, summary, weights, write
from texts import lines_of, objects, windows

FIELDS = "[fields]\nclick = label\nuser = category\n"
EXPLODED = """[job]
device = cpu
[data]
explode = items
where = items.position < 6
[model]
type = fm
[train]
batch_size = 5
[fields]
user = category
age = number
items.id = category
items.tags = categories
items.click = label
"""


def inspected(content, *settings, fields=FIELDS, count=9999, status=0):
    write("input", content)
    config = write("job.conf", fields)
    shown = run("inspect", "-c", config, "-n", count, "data.train=input", *settings, status=status)
    return shown.stderr if status else objects(shown.stdout)


def users(content, *conditions, **options):
    settings = [f"data.where={condition}" for condition in conditions]
    return [row["user"] for row in inspected(content, *settings, **options)]


OPERATORS = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


@pytest.mark.parametrize("symbol", OPERATORS)
def test_conditions_keep_what_python_keeps(symbol):
    chance = random.Random(3)
    columns = {
        "size": [-1.5, 0, 0.1, 9, 10, 2**62, 2**62 + 1],
        "land": ["DE", "US", "us", "New Zealand"],
        "day": ["2025-12-31", "2026-01-01", "2026-01-01T10:00:00"],
    }
    rows = [
        {"click": 1, "user": f"u{i}"}
        | {name: chance.choice([*values, None]) for name, values in columns.items()}
        for i in range(80)
    ]
    cells = ([value if value is not None else "" for value in row.values()] for row in rows)
    table = "".join(",".join(map(str, row)) + "\n" for row in [rows[0], *cells])
    for name, constant in (("size", 0.1), ("size", 2**62), ("land", "US"), ("day", "2026-01-01")):
        expected = [
            row["user"]
            for row in rows
            if (symbol == "!=" if row[name] is None else OPERATORS[symbol](row[name], constant))
        ]
        for content in (table, lines_of(rows)):
            assert users(content, f"{name} {symbol} {constant}") == expected


EVENTS = lines_of(
    [
        {"click": 1, "user": "a", "kind": "view", "geo": {"land": "NA"}, "tags": ["x", "y"]},
        {"user": "b", "click": "not a label", "kind": "log, in", "ok": True},
        {"click": 0, "user": "c", "kind": "buy", "geo": {"land": "US"}, "tags": ["y"], "ok": "t"},
    ]
)


@pytest.mark.parametrize(
    ("conditions", "kept"),
    [
        (["kind in view, buy"], "ac"),
        (["kind not in ('log, in', view)"], "c"),
        (["geo.land == NA"], "a"),
        (["tags == y", "tags != x"], "c"),
        (["ok == null"], "a"),
        (["ok == true", "click = 0"], "c"),
        (["user > b"], "c"),
        (["geo != null"], "ac"),
        (["geo != null", "geo.land != US"], "a"),
        (["kind not in {view, 'log, in'}"], "c"),
    ],
)
def test_lists_nested_keys_and_several_conditions(conditions, kept):
    assert users(EVENTS, *conditions) == list(kept)


@pytest.mark.parametrize(
    "content",
    [
        "1\ta\n0\tb\n",
        "1 |user a\n-1 |user b\n",
        "click:1 user:a\nclick:0 user:b\n",
        "1 1 1 a\n1 0 1 b\n",
    ],
)
def test_every_format_is_filtered(content):
    assert users(content, "user == b") == users(content, "click < 1") == ["b"]


@pytest.mark.parametrize(
    ("content", "condition", "status", "message"),
    [
        (EVENTS, "kind", 2, "needs a name, an operator and a value"),
        (EVENTS, "kind == a and ok == b", 2, "it must be one condition"),
        (EVENTS, "kind != a and ok in b", 2, "it must be one condition"),
        (EVENTS, "kind != view, buy", 2, "Use `not in`"),
        (EVENTS, "kind not in view, null", 2, "null takes only == and !="),
        (EVENTS, "day > 31/01/2026", 2, "is neither a number nor an ISO time"),
        ('{"click": 1, "user": {"id": 1}, "kind": 1}\n', "kind == 1", 1, "it is an object"),
        (EVENTS, "knd == view", 1, "no example is left: 3 records did not meet data.where"),
        (EVENTS, "kind < 3", 1, 'input:1: field kind: "view" is not a number'),
        ('{"click": 1, "user" "a", "kind": 1}\n', "kind == 1", 1, "input:1: not JSON"),
        ("click,user\n1,a\n", "kind == 1", 1, 'the header has no column "kind"'),
        ("1,a\n", "kind == 1", 1, "has no header, so data.where cannot find kind"),
    ],
)
def test_a_condition_that_cannot_be_judged_is_an_error(content, condition, status, message):
    assert message in inspected(content, f"data.where={condition}", status=status)


@pytest.mark.parametrize(
    ("cells", "condition", "kept"),
    [
        (['"$1,200.50"', "5%", "inf", "?"], "> 3", "a"),
        (['"$1,200.50"', "5%"], "== 0.05", "b"),
        (["NO", "no", "n"], "== NO", "a"),
        (["1", "0", "T", "Yes"], "== true", "acd"),
        (["\"['x', 'y']\"", "['y']", "[]"], "!= x", "bc"),
        (["[x]", "x"], "== [x]", "a"),
    ],
)
def test_cells_are_compared_as_a_field_would_read_them(cells, condition, kept):
    rows = "".join(f"1,{user},{cell}\n" for user, cell in zip("abcd", cells, strict=False))
    assert users("click,user,time in app\n" + rows, f'"time in app" {condition}') == list(kept)


@pytest.mark.parametrize(
    "content",
    [
        '{"after": {"click": 1, "user": "a", "land": 1}}\n{"after": null}\n',
        'op,after\nc,"{""click"": 1, ""user"": ""a"", ""land"": 1}"\nd,\n',
    ],
)
@pytest.mark.parametrize("ignored", ["", "after = ignore\n"])
@pytest.mark.parametrize("condition", ["after != null", "after.land == 1"])
def test_a_tested_or_ignored_object_still_gives_its_keys(content, ignored, condition):
    fields = f"[fields]\nafter.click = label\nafter.user = category\n{ignored}"
    found = inspected(content, f"data.where={condition}", fields=fields)
    assert found == [{"after.click": 1, "after.user": "a"}]


@pytest.mark.parametrize("content", ["1 2 |user 7\n1 5 |user 8\n", "1:2 7:1\n0:5 8:1\n"])
def test_a_weight_without_a_name_is_tested(content):
    assert users(content, "w > 3", fields=FIELDS + "w = weight\n") == ["8"]


def test_the_log_says_when_a_condition_or_a_list_changed_nothing():
    write("input", "click,user\n1,a|b|c\n")
    settings = ["data.train=input", "data.where=user != z", "data.explode=user"]
    log = run("inspect", "-c", write("job.conf", FIELDS), "-n", 0, *settings).stderr
    assert "every record met data.where" in log and "write: categories |" in log


def test_a_null_keeps_its_place_in_an_elements_numbers():
    fields = "[data]\nexplode = items\n[fields]\nitems.click = label\nitems.size = numbers 3\n"
    items = [{"click": 1, "size": size} for size in ([1, None, 3], ["", 2, 3])]
    found = inspected(lines_of([{"items": items}]), fields=fields)
    assert [row["items.size"] for row in found] == [[1, None, 3], [None, 2, 3]]


def test_an_input_may_lose_all_its_records_to_the_filter():
    write("other", '{"click": 1, "user": "z", "kind": "view"}\n')
    found = inspected(EVENTS, "data.train=other", "data.where=kind == buy")
    assert [row["user"] for row in found] == ["c"]


def requests(count):
    """Requests with lists of items, and the flat records that they stand for."""
    chance, nested, flat = random.Random(8), [], []
    for _ in range(count):
        context = {"user": f"u{chance.randrange(50)}", "age": chance.randrange(90)}
        items = [
            {"position": i, "click": chance.randrange(2)}
            | ({"id": chance.randrange(30)} if chance.random() < 0.9 else {})
            | {"tags": chance.sample("abcd", chance.randrange(3))}
            for i in range(chance.randrange(9))
        ]
        chance.shuffle(items)
        nested.append({"items": items} | context if count % 2 else context | {"items": items})
        flat += [context | {"items": item} for item in items if item["position"] < 6]
    return nested, flat


def test_each_element_is_an_example_with_the_records_other_values():
    nested, flat = requests(101)
    plain = EXPLODED.replace("explode = items\n", "")
    assert inspected(lines_of(nested), fields=EXPLODED) == inspected(lines_of(flat), fields=plain)
    [counts] = inspected(lines_of(nested), fields=EXPLODED, count=0)
    assert counts["empty_records"] == sum(not record["items"] for record in nested) > 0
    assert counts["filtered_records"] == sum(len(record["items"]) for record in nested) - len(flat)


SIDE_BY_SIDE = "[data]\nexplode = item\nexplode = click\n" + FIELDS + "item = category\n"


@pytest.mark.parametrize(
    "content",
    [
        '{"click": [1, 0, 0], "item": [7, null, "x y"], "user": "a"}\n',
        'click,user,item\n"[1, 0, 0]",a,"[7, None, \'x y\']"\n',
    ],
)
def test_lists_run_side_by_side(content):
    found = inspected(content, fields=SIDE_BY_SIDE)
    assert [tuple(row.values()) for row in found] == [
        (1, "a", "7"),
        (0, "a", None),
        (0, "a", "x y"),
    ]


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ({"click": [1, 0], "item": [1, 2, 3]}, "lists of one length, and these have 2 and 3"),
        ({"click": [1, "maybe"], "item": [1, 2]}, 'field click: "maybe" is not a label'),
        ({"click": [1] * 65537}, "up to 65536 elements"),
    ],
)
def test_a_record_with_a_bad_element_is_bad_as_a_whole(record, message):
    content = lines_of([record, {"click": [1], "user": "b"}])
    assert message in inspected(content, fields=SIDE_BY_SIDE, status=1)
    assert [row["user"] for row in inspected(content, "data.max_bad=1", fields=SIDE_BY_SIDE)] == [
        "b"
    ]


def test_a_list_that_no_field_uses_is_refused():
    assert "neither that list nor a key" in inspected(EVENTS, "data.explode=tags", status=2)


def test_a_text_task_pairs_a_question_with_each_passage():
    passages = [{"text": f"passage {i}", "label": i % 2, "land": i % 3} for i in range(6)]
    fields = ["fields.q=text", "fields.p.text=text", "fields.p.label=label"]
    write("nested", lines_of([{"q": "a question", "p": passages}]))
    write("flat", lines_of({"q": "a question", "p": p} for p in passages if p["land"]))
    selection = ["data.explode=p", "data.where=p.land != 0"]
    found = windows("classify", "data.train=nested", *fields, *selection)
    assert found == windows("classify", "data.train=flat", *fields) and len(found) == 4


def train_flat(flat, *settings):
    write("flat", lines_of(flat))
    config = write("job.conf", EXPLODED)
    run("-c", config, "data.train=flat", "data.explode=", "job.output=flat_out", *settings)
    return weights("flat_out")


@pytest.mark.kills
@pytest.mark.parametrize("container", ["lines", "recordio"])
@pytest.mark.parametrize("shuffle", ["false", "true"])
def test_a_job_resumes_in_the_middle_of_a_record(container, shuffle):
    nested, flat = requests(3000)
    expected = train_flat(flat, f"train.shuffle={shuffle}")
    messages = [lines_of(nested[i : i + 3]).encode() for i in range(0, len(nested), 3)]
    write(
        "input", recordio("fluid-snappy", messages) if container == "recordio" else lines_of(nested)
    )
    job = ["-c", "job.conf", "data.train=input", "job.output=out", f"train.shuffle={shuffle}"]
    kill_repeatedly(job, 8)
    run(*job)
    assert weights() == expected
    assert summary()["empty_records"] == sum(not record["items"] for record in nested)


@pytest.mark.distributed
@needs_mpi
def test_two_ranks_train_each_element_once():
    nested, flat = requests(200)
    write("input", lines_of(nested))
    mpirun(2, ["-c", write("job.conf", EXPLODED), "data.train=input", "job.output=out"])
    assert summary()["examples"] == len(flat)


def test_converted_records_keep_their_filter_and_a_model_keeps_its_list():
    nested, flat = requests(60)
    expected = train_flat(flat)
    job = ["-c", "job.conf", f"data.train={write('input', lines_of(nested))}"]
    run("convert", *job, "filtered")
    run("-c", "job.conf", "data.train=filtered", "job.output=out")
    assert weights() == expected
    run("convert", *job, "data.where=", "whole")
    refused = run("-c", "job.conf", "data.train=whole", "job.output=other", status=1)
    assert "another data.where" in refused.stderr

    scores = run("predict", "out", "input").stdout.split()
    assert len(scores) == sum(len(record["items"]) for record in nested)
    result = run("eval", "out", "input", "data.where=items.position < 6").stdout
    assert json.loads(result)["examples"] == len(flat)
