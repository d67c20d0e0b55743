"""A made-up log of a video site, with a history, two labels, a target and two numbers."""

import random
from functools import cache

from program import job, run, write

COLUMNS = ["click", "like", "watched", "item", "user", "seen", "age", "price"]
FIELDS = {
    "click": "label",
    "like": "label",
    "watched": "target",
    "item": "category",
    "user": "category",
    "seen": "sequence item |",
    "age": "number",
    "price": "number",
}
MODELS = {
    "din": ["model.type=din", "model.quantiles=8"],
    "mmoe": ["model.type=mmoe", "model.experts=3", "model.quantiles=8"],
}


@cache
def records(count, seed=1):
    """A click is likely if the history has the item's genre. `watched` is in milliseconds."""
    chance, rows = random.Random(seed), []
    for _ in range(count):
        item, age = chance.randrange(24), chance.randrange(15, 70)
        seen = [chance.randrange(24) for _ in range(chance.choice([0, 1, 3, 4, 6]))]
        is_familiar = item % 6 in {other % 6 for other in seen}
        watched = 60_000 + 8_000 * (item % 6) + 500 * age + chance.gauss(0, 3000)
        cells = [
            int(chance.random() < (0.9 if is_familiar else 0.1)),
            int(chance.random() < age / 80) if chance.random() < 0.8 else "",
            round(watched) if chance.random() < 0.9 else "",
            item,
            chance.randrange(30),
            "|".join(map(str, seen)),
            age,
            chance.choice(["", 0, 9.5, round(chance.lognormvariate(3, 1), 2)]),
        ]
        rows.append(dict(zip(COLUMNS, map(str, cells), strict=True)))
    return rows


def table(count, seed=1):
    rows = [COLUMNS, *(row.values() for row in records(count, seed))]
    return "".join(",".join(row) + "\n" for row in rows)


def watch_job(*settings, output="out", **changes):
    """The arguments of a job on log.csv. `changes` give fields other roles; None drops one."""
    fields = [f"{name} = {role}\n" for name, role in (FIELDS | changes).items() if role]
    config = write(f"{output}.conf", "[data]\ntrain = log.csv\n[fields]\n" + "".join(fields))
    return job(*settings, output=output, config=config)


def predicted(model="out/model", count=50):
    return run("predict", model, "job.device=cpu", stdin=table(count, seed=9)).stdout


def numbers_in(text):
    return [float(word) for word in text.split()]
