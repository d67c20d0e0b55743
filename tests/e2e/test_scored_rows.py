"""`predict` and `serve` give each row one result, and score the whole of it."""

import csv
import io
import json
import random
import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest
from program import Running, run, write
from tables import COLUMNS, FIELDS, random_table
from texts import lines_of, train_text
from web import fetch, metrics_of, url_in

WORDS = ["good", "bad", "plot", "review", "text", "id", "7", "#1", '"so"', "ok;", "x|y", "好"]
REVIEWS = [(i, "2026-01-02", "web", f"the plot was {WORDS[i % 2]}", i % 2) for i in range(24)]
PAIRS = "a b\tc d\n" * 12
REVIEW_COLUMNS = ["key", "day", "site", "body", "stars"]
REVIEW_FIELDS = ["fields.key=id", "fields.day=ignore", "fields.site=ignore", "fields.body=text"]


def table(rows, **dialect):
    csv.writer(out := io.StringIO(), lineterminator="\n", **dialect).writerows(rows)
    return out.getvalue()


def train_clicks(content, *settings, fields=FIELDS):
    write("train", content)
    config = write("clicks.conf", fields)
    run("-c", config, "data.train=train", "job.output=out", "job.device=cpu", *settings)


@pytest.fixture(scope="module")
def classifiers(tmp_path_factory):
    """One model trained from five listed columns, and one from the usual names."""
    folder = tmp_path_factory.mktemp("classifiers")
    wide = write(folder / "wide.csv", table([REVIEW_COLUMNS, *REVIEWS]))
    fields = [*REVIEW_FIELDS, "fields.stars=label"]
    train_text("classify", f"data.train={wide}", *fields, output=folder / "wide")
    pairs = [("sentence", "label"), *(row[3:] for row in REVIEWS)]
    usual = write(folder / "usual.tsv", table(pairs, delimiter="\t"))
    train_text("classify", f"data.train={usual}", output=folder / "usual")
    return {"wide": (folder / "wide", "body"), "usual": (folder / "usual", "sentence")}


def scores(model, content, *settings, status=0):
    result = run("predict", model, "job.device=cpu", *settings, stdin=content, status=status)
    return result.stderr if status else result.stdout.splitlines()


def scores_of_texts(classifier, texts):
    return scores(classifier[0], lines_of({classifier[1]: text} for text in texts))


@contextmanager
def serving(model):
    with Running("serve", model, "--listen", "127.0.0.1:0", "job.device=cpu") as server:
        url = url_in(server)
        server.until(lambda: fetch(url, "/healthz").status == 200)
        yield url


def random_line(chance):
    count = chance.randrange(8)
    return "".join(chance.choice(WORDS) + chance.choice([" ", ", "]) for _ in range(count)).strip()


@pytest.mark.parametrize("name", ["wide", "usual"])
def test_random_plain_lines_are_each_scored_whole(classifiers, name):
    chance, refused = random.Random(4), 0
    with serving(classifiers[name][0]) as url:
        for turn in range(3000):
            lines = [random_line(chance) for _ in range(chance.randrange(1, 6))]
            if next(filter(None, lines), "text") in ("text", "id, text", "text, id"):
                continue  # no records, or a header
            body = "".join(f"{line}\n" for line in lines)
            reply = fetch(url, "/score", body.encode())
            if reply.status == 400:
                assert "could be" in reply.text and "data." in reply.text, lines
                refused += 1
                continue
            records = lines_of({classifiers[name][1]: line} for line in lines)
            assert reply.text == fetch(url, "/score", records.encode()).text, lines
            assert reply.text.count("\n") == len(lines)
            if turn % 300 == 0:
                assert scores(classifiers[name][0], body) == reply.text.splitlines()
    assert refused < 60


def test_random_tables_get_a_score_for_each_row():
    train_clicks(table([COLUMNS, *(row.values() for row in random_table(1))]))
    chance = random.Random(2)
    with serving("out") as url:
        for seed in range(200):
            rows = random_table(seed)[: chance.randrange(1, 9)]
            rows[0] |= dict.fromkeys(chance.sample(COLUMNS, chance.randrange(5)))
            columns, has_header = COLUMNS[chance.randrange(2) :], chance.randrange(2)
            cells = [[row[name] for name in columns] for row in rows]
            body = table([columns] * has_header + cells, delimiter=chance.choice(",,\t"))
            reply = fetch(url, "/score", body.encode())
            if not body.strip():
                assert reply.status == 400
                continue
            assert reply.text == fetch(url, "/score", lines_of(rows).encode()).text, body
            assert reply.text.count("\n") == len(rows)
            if seed % 20 == 0:
                assert scores("out", body) == reply.text.splitlines()


def test_rows_without_a_header_are_still_matched_to_the_training_columns(classifiers):
    model = classifiers["wide"][0]
    expected = scores_of_texts(classifiers["wide"], [row[3] for row in REVIEWS[:2]])
    assert scores(model, table(REVIEWS[:2])) == expected
    assert scores(model, table(row[:4] for row in REVIEWS[:2])) == expected


def test_a_line_that_could_be_cells_is_refused_with_both_readings(classifiers):
    model, line = classifiers["wide"][0], "good,bad,plot,good\n"
    message = scores(model, line, status=1)
    assert "one whole text, or the cells [good] [bad] [plot] [good]" in message
    whole, last = scores_of_texts(classifiers["wide"], [line.strip(), "good"])
    assert whole != last
    assert scores(model, line, "data.format=lines") == [whole]
    assert scores(model, line, "data.header=false") == [last]


@pytest.mark.parametrize("separator", [",", "\t", ";"])
def test_a_header_of_unknown_names_gets_no_score(classifiers, separator):
    content = table([("uid", "words"), (1, "the plot was good"), (2, "bad")], delimiter=separator)
    message = scores(classifiers["usual"][0], content, status=1)
    assert "[uid] [words]" in message and "name the text's column sentence" in message


def test_a_first_line_is_a_header_only_if_it_is_the_trained_name(classifiers):
    model = classifiers["usual"][0]
    assert len(scores(model, "sentence\ngood\nsentence\n")) == 2
    assert "data.header" in scores(model, "review\ngood\n", status=1)
    assert len(scores(model, "review\ngood\n", "data.header=false")) == 2
    assert len(scores(model, "review\ngood\n", "data.header=true")) == 1


def test_an_id_is_not_taken_for_a_second_text(classifiers):
    message = scores(classifiers["usual"][0], "17\tthe plot was good\n", status=1)
    assert "trained on single texts" in message


def test_a_short_first_row_is_no_title():
    train_clicks("1,2,a,b\n0,3,c,d\n" * 9)
    assert "expected 4 cells, and found 1" in scores("out", "soon\n2,a,b\n3,c,d\n", status=1)


def test_scoring_follows_the_saved_decimal_mark_and_separator():
    train_clicks("click;price;user;city\n" + "1;2,5;a;b\n0;1200,5;c;d\n" * 9)
    layout = json.loads(Path("out/model/model.json").read_text())["layout"]
    assert (layout["separator"], layout["decimal"], layout["header"]) == (";", "comma", "true")
    records = [{"price": 1.2, "user": "a,b", "city": "c"}, {"price": 1200, "user": "a"}]
    expected = scores("out", lines_of(records))
    assert scores("out", "1,200;a,b;c\n") + scores("out", "1.200;a;\n") == expected


def test_a_restart_follows_the_saved_decimal_mark():
    train_clicks("click;price;user;city\n" + "1;2,5;a;b\n0;3,5;c;d\n" * 9)
    shutil.copytree("out", "copy")
    for output, price in (("out", "1,200"), ("copy", "1,2")):
        write("later", f"click;price;user;city\n1;{price};a;b\n")
        run("-c", "clicks.conf", "data.train=later", f"job.output={output}", "--continue")
    assert scores("out", "2;a;b\n") == scores("copy", "2;a;b\n")


def test_requests_with_unknown_keys_or_lists_are_refused_or_counted():
    train_clicks(lines_of(random_table(1)))
    with serving("out") as url:
        for body in ('{"usr": 1, "cty": "a"}', '{"click": 1, "usr": 1}', "{}"):
            reply = fetch(url, "/score", body)
            assert reply.status == 400 and "price, user, city" in reply.text
        reply = fetch(url, "/score", '{"user": [1, 50, 3]}')
        assert reply.status == 400 and "field user: it has several values" in reply.text
        assert fetch(url, "/score", '{"user": 1}').getheader("X-Ignored-Values") is None
        assert fetch(url, "/score", '{"user": 1, "cty": 2}').getheader("X-Ignored-Values") == "1"
        assert metrics_of(url)["pipeline_ignored_values_total"] == 1


def test_a_record_whose_nulls_were_left_out_is_scored():
    train_clicks(lines_of(random_table(1)))
    assert scores("out", '{"click": 1}\n') == scores("out", '{"user": null}\n')


def test_a_separator_is_not_chosen_if_it_joins_the_label_to_other_cells():
    train_clicks("1,2,a;b;c;d,e\n0,3,b;c;d;e,f\n" * 9)
    record = {"price": 2, "user": "a,b,c,d", "city": "e"}
    result = run("predict", "out", stdin="1\t2\ta,b,c,d\te\n")
    assert result.stdout.splitlines() == scores("out", lines_of([record]))
    assert "warning" not in result.stderr


def test_plain_lines_say_nothing_of_backslashes(classifiers):
    result = run("predict", classifiers["usual"][0], stdin="good\\nplot\n")
    assert result.stdout.count("\n") == 1 and "data.escape" not in result.stderr


def test_a_first_line_named_text_is_not_scored_by_a_model_of_another_column(classifiers):
    assert "name the text's column body" in scores(classifiers["wide"][0], "text\ngood\n", status=1)


def test_a_model_of_pairs_warns_of_lines_that_hold_one_text():
    rows = [("sentence1", "sentence2", "label"), *((row[3], row[2], row[4]) for row in REVIEWS)]
    train_text("classify", f"data.train={write('pairs.csv', table(rows))}")
    assert "trained on pairs" in run("predict", "out", stdin="good plot,web\n").stderr
    assert "warning" not in run("predict", "out", stdin="good plot\tweb\n").stderr


def test_a_translator_does_not_call_a_translated_line_a_header():
    train_text("translate", f"data.train={write('pairs.tsv', PAIRS)}")
    result = run("predict", "out", stdin="source\na\n")
    assert result.stdout.count("\n") == 2 and "header" not in result.stderr


def test_a_header_of_two_texts_is_one_for_a_model_that_has_saved_no_layout():
    train_text("mrc")
    metadata = json.loads(Path("out/model/model.json").read_text())
    del metadata["layout"]
    write("out/model/model.json", json.dumps(metadata))
    Path("out/model/checksums.json").unlink()
    assert len(scores("out", "question, context\nwho, a b\n")) == 1


def test_a_translator_with_listed_fields_takes_plain_lines_or_the_source_alone():
    pairs = [{"t": {"en": f"w{i % 5}, w{i % 3}", "de": f"v{i % 5} v{i % 3}"}} for i in range(30)]
    write("pairs.jsonl", lines_of(pairs))
    train_text("translate", "data.train=pairs.jsonl", "fields.t.en=text", "fields.t.de=text")
    expected = scores("out", lines_of([{"t": {"en": "w1, w2"}}, {"t": {"en": "w3"}}]))
    assert scores("out", "w1, w2\nw3\n") == scores("out", 't.en\n"w1, w2"\nw3\n') == expected
    assert "no t.en to translate" in scores("out", '{"t": {"de": "v1"}}\n', status=1)
