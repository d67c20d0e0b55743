"""[lookups]: side tables that are joined to each record, and saved with the model."""

import gzip
from pathlib import Path

import pytest
from feature_logs import JOB, click_log, featured
from killing import kill_repeatedly
from program import Running, checkpoints, run, summary, weights, write
from texts import events, lines_of

FIELDS = JOB.replace("user = ignore", "genres = categories |\nuser = ignore\nprice = number")
CONFIG = FIELDS + "[lookups]\nitem = items\n"
ITEMS = {f"i{i}": {"genres": f"g{i % 3}|g{i % 4 + 3}", "price": i / 2} for i in range(18)}


def table(items=ITEMS):
    lines = (f"{key},t,{own['genres']},{own['price']}\n" for key, own in items.items())
    return "item,title,genres,price\n" + "".join(lines)


def joined(rows, items=ITEMS):
    return [row | items.get(row["item"], {}) for row in rows]


def train(*settings, config=CONFIG, **options):
    return run("-c", write("job.conf", config), *settings, **options)


def train_joined(rows, *settings):
    write("joined", lines_of(rows))
    train("data.train=joined", "job.output=plain", *settings, config=FIELDS)
    return weights("plain")


def learned():
    return {name: value for name, value in weights().items() if name != "features.state"}


def scores(model, content):
    return run("predict", model, stdin=content).stdout.split()


TABLES = {
    "csv": table(),
    "gzip": gzip.compress(table().replace(",", "\t").encode()),
    "json": lines_of({"item": key} | own for key, own in ITEMS.items()),
    "recbole": table().replace("item,", "item:token,").replace("price", "price:float"),
}


@pytest.mark.parametrize("form", TABLES)
def test_a_lookup_equals_joined_records_and_a_request_needs_only_the_ids(form):
    rows = click_log(200)
    expected = train_joined(joined(rows))
    write("items", TABLES[form])
    cells = (
        [row["click"], row["at"], row["user"], row["item"], " ".join(row["tags"])] for row in rows
    )
    write("log", "".join(";".join(map(str, row)) + "\n" for row in cells))
    train("data.separator=;")
    assert learned() == expected
    assert summary()["values"]["item"]["unmatched"] == sum(r["item"] not in ITEMS for r in rows) > 0
    Path("items").unlink()
    assert scores("out", lines_of(rows)) == scores("plain", lines_of(joined(rows)))


def test_a_feature_may_use_a_looked_up_field():
    write("items", table())
    write("log", lines_of({"click": 1, "item": item} for item in ("i0", "i3", "i1", "i99", "i0")))
    config = CONFIG + "[features]\nalike = count(genres)\n"
    assert [row["alike"] for row in featured(config=config)] == [0, 1, 0, None, 3]


@pytest.mark.parametrize(
    ("content", "status", "message"),
    [
        (table() + "i4,t,g1,3\n", 1, "items:20: its item is also that of items:6"),
        (table() + "i40,t,g1,cheap\n", 1, 'items:20: field price: "cheap" is not a number'),
        (table().replace("item,", "film,"), 2, "Its columns are: film, title, genres, price"),
        ("item,title\ni1,t\ni2,u\ni3,v\n", 2, "has no other column that [fields] lists"),
    ],
)
def test_a_wrong_table_is_refused_with_its_place(content, status, message):
    write("items", content)
    write("log", lines_of(click_log(5)))
    assert message in train(status=status).stderr


CHANGED = {key: own | {"price": 100} for key, own in ITEMS.items()}


@pytest.mark.kills
def test_a_table_that_changed_during_a_stop_applies_after_the_open_window():
    rows = click_log(6000)
    write("items", table())
    write("log", lines_of(rows))
    job = ["-c", write("job.conf", CONFIG), "train.shuffle=true", "train.shuffle_window=1000"]
    run(*job, "train.max_steps=10")
    write("items", table(CHANGED))
    kill_repeatedly(job, 4)
    run(*job)
    assert [event["after_records"] for event in events("lookup")] == [1000]
    assert learned() == train_joined(joined(rows[:1000]) + joined(rows[1000:], CHANGED), *job[2:])


def test_a_live_job_picks_up_a_changed_table_and_survives_a_bad_one():
    rows = click_log(160)
    write("items", table())
    write("log/0", lines_of(rows[:80]))
    live = ["data.follow=true", "publish.every=50ms", "train.save_every=1", "data.flush_after=50ms"]
    with Running("-c", write("job.conf", CONFIG), *live) as job:
        job.until(lambda: checkpoints()[-1:] == [10])
        write("draft", table() + "i1,t,g,1\n").rename("items")
        job.says("lookup item keeps its earlier table: items:20")
        write("draft", table(CHANGED)).rename("items")
        job.says("a changed table of 18 rows applies after record 80")
        write("draft", lines_of(rows[80:])).rename("log/1")
        job.until(lambda: checkpoints()[-1:] == [20])
        job.stop()
    assert learned() == train_joined(joined(rows[:80]) + joined(rows[80:], CHANGED))
    assert scores("out/published", lines_of(rows)) == scores(
        "plain", lines_of(joined(rows, CHANGED))
    )
