"""A small click log with ids and times, and a config that has every kind of feature."""

import random

from program import run, write
from texts import objects

MINUTE = 60
DELAY = 20 * MINUTE
JOB = """[job]
device = cpu
output = out
[data]
train = log
[model]
hidden = 8
[train]
batch_size = 8
[fields]
click = label
at = time
user = ignore
item = category
tags = categories
"""
FEATURES = """[features]
seen = count(user)
lately = count(item, 1h)
item_rate = rate(item)
taste = rate(user*tags, 2h)
liked = history(item, user, 3)
"""
TIMES = "hour = hour(at)\nday = weekday(at)\n"


def click_log(count, seed=0, users=12, items=20):
    """The labels are random. Some values are missing, and some times are equal."""
    chance, time, rows = random.Random(seed), 1_767_200_000, []
    for _ in range(count):
        time += chance.choice([0, 30, 60, 10 * MINUTE])
        rows.append(
            {
                "click": chance.randrange(2),
                "at": time,
                "user": f"u{chance.randrange(users)}" if chance.random() < 0.95 else None,
                "item": f"i{chance.randrange(items)}",
                "tags": chance.sample("abcd", chance.randrange(3)),
            }
        )
    return rows


def featured(*settings, config=JOB + FEATURES, count=10**6):
    """The examples that training would get."""
    return objects(run("inspect", "-c", write("job.conf", config), "-n", count, *settings).stdout)
