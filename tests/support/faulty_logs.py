"""A click log in which a fault can be planted, and a job that guards it."""

import json
import math
import random
from functools import cache
from pathlib import Path

from program import read_tensors, run, summary, weights, write

CONFIG = """[job]
device = cpu
threads = 1
[data]
train = log.csv
[fields]
click = label
user = category
item = category
site = category
price = number
at = time
[model]
embedding_dim = 4
hidden = 8
[train]
batch_size = 128
learning_rate = 0.05
[guard]
enabled = true
"""
HEADER = "click,user,item,site,price,at,watch\n"
FEATURES = "[features]\nseen = count(user)\nrate = rate(item)\nliked = history(item, user, 3)\n"
CHALLENGER = "[challenger other]\nmodel.type = deepfm\ntrain.optimizer = adam\n"
LIVE = ["data.train=inbox", "data.follow=true", "data.done_marker=.done", "data.flush_after=5ms"]
LIVE += ["job.metrics_listen=127.0.0.1:0"]
START, END, LENGTH = 14_100, 22_000, 42_000


def outage(row, _):
    return {**row, "click": 0}


def doubled(row, chance):
    return {**row, "click": int(row["click"] or chance.random() < row["rate"] / (1 - row["rate"]))}


def empty(row, _):
    return {**row, "item": ""}


def no_number(row, _):
    return {**row, "price": ""}


def renamed(row, _):
    return {**row, "item": f"x{row['item']}"}


def few_renamed(row, _):
    return {**row, "site": f"x{row['site']}"}


def mixed_up(row, _):
    """Each item gets the id of another, which only the loss can show."""
    return {**row, "item": (row["item"] + 4) % 400}


def no_watching(row, _):
    return {**row, "watch": 0}


@cache
def sound_rows(count, seed=0, bias=-2.2):
    chance, rows = random.Random(seed), []
    for serial in range(count):
        user, item = int(3000 * chance.random() ** 3), int(400 * chance.random() ** 2)
        site = chance.randrange(4)
        logit = bias + 2 * math.sin(7 * item) + 0.5 * math.sin(3 * user) + 0.2 * site
        rate = 1 / (1 + math.exp(-logit))
        rows.append(
            {
                "click": int(chance.random() < rate),
                "user": user,
                "item": item,
                "site": site,
                "price": chance.randrange(1, 50),
                "at": 1_767_200_000 + serial,
                "watch": round(chance.expovariate(1) * (5 + 20 * rate), 1),
                "rate": min(rate, 0.5),
            }
        )
    return rows


def faulty_rows(fault, start=START, end=END, count=LENGTH, **options):
    chance = random.Random(1)
    rows = sound_rows(count, **options)
    return [*rows[:start], *(fault(row, chance) for row in rows[start:end]), *rows[end:]]


def as_csv(rows):
    return "".join("{click},{user},{item},{site},{price},{at},{watch}\n".format(**r) for r in rows)


def guarded_job(*settings, output="out", config=CONFIG):
    return ["-c", write(f"{output}.conf", config), f"job.output={output}", *settings]


def train_on(rows, *settings, output="out", config=CONFIG):
    """Returns the log."""
    data = write(f"{output}.csv", HEADER + as_csv(rows))
    return run(*guarded_job(f"data.train={data}", *settings, output=output, config=config)).stderr


def feed(name, rows):
    """Adds a file to the folder that a LIVE job follows."""
    write(f"inbox/{name}", HEADER + as_csv(rows))
    write(f"inbox/{name}.done", "")


def only_trip(output="out"):
    (trip,) = summary(output)["guard"]["events"]
    return trip


def decisions(output="out"):
    """What the guard has done, without the wall clock's times."""
    text = json.dumps(summary(output)["guard"])
    return json.loads(text, object_hook=lambda at: {k: v for k, v in at.items() if "time" not in k})


def challenger_weights(name, output="out"):
    folder = Path(output, f"checkpoints/step_{summary(output)['steps']}")
    return read_tensors(folder / f"challengers/{name}/model.safetensors")


def assert_skipped_records_left_no_trace(rows, *settings, config=CONFIG, read=weights):
    """The job in `out` has tripped once. Its model must have the bits of one without a guard that
    never got the skipped records."""
    report, kept = summary(), only_trip()["good_examples"]
    assert report["examples"] + report["guard"]["skipped"] == len(rows)
    rest = rows[:kept] + rows[kept + report["guard"]["skipped"] :]
    train_on(rest, *settings, "guard.enabled=false", output="unguarded", config=config)
    assert read(output="out") == read(output="unguarded")
