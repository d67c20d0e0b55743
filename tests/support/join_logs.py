"""Logs of impressions and clicks, and a config that joins them."""

import math
import random

from program import run, write

NOON = 1_767_268_800_000
MINUTE = 60_000

# Each impression has an id of its own, whose weight is then +0.5 or -0.5 if it was learned once.
CONFIG = """[fields]
click = label
serial = category
request = id
at = time
[join]
window = 1m
grace = 1s
[model]
type = linear
[train]
optimizer = sgd
learning_rate = 1
freeze = wide.*
"""


def shown(number, time):
    return f'{{"serial": "{number}", "request": "r{number}", "at": {NOON + time}}}'


def clicked(number, time):
    return f'{{"request": "r{number}", "at": {NOON + time}}}'


def files(impressions, clicks):
    """Writes both logs from lists of (number, time), and returns the settings that name them."""
    write("shown.jsonl", "".join(shown(*event) + "\n" for event in impressions))
    write("clicks.jsonl", "".join(clicked(*event) + "\n" for event in clicks))
    return ["data.train=shown.jsonl", "data.clicks=clicks.jsonl"]


def random_log(count, seed=0, longest=MINUTE):
    """The impressions, their clicks in order of time, and the offline join's labels."""
    chance = random.Random(seed)
    impressions = [(number, 100 * number) for number in range(count)]
    delays = {n: chance.randint(-500, longest) for n in range(count) if chance.random() < 0.3}
    clicks = sorted(((n, 100 * n + delay) for n, delay in delays.items()), key=lambda c: c[1])
    return impressions, clicks, [int(delays.get(n, math.inf) <= MINUTE) for n in range(count)]


def labels(count):
    """The label that each of the first impressions was trained with, or None if it was not."""
    rows = "".join(f'{{"serial": "{number}"}}\n' for number in range(count))
    scores = map(float, run("predict", "out", "job.device=cpu", stdin=rows).stdout.split())
    names = {0.5: 1, -0.5: 0, 0: None}
    return [names.get(round(math.log(p / (1 - p)), 3), "twice") for p in scores]
