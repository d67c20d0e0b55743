"""A click log with every kind of field and feature, and random requests to rank its records."""

import json
import random

from program import train, write

FIELDS = """[fields]
click = label
at = time
key = id
user = category
item = category
device = category
page.slot = category
session = ignore
tags = categories
seen = sequence item
"""
NUMBERS = "age = number\nprice = number, category\nplace = numbers 2\n"

# The item gives its brand and the brand its country, which is only a key.
FEATURES = """city = category
brand = category
weight = number
country = ignore
[lookups]
user = users.csv
item = items.csv
brand = brands.csv
[features]
hour = hour(at)
user_seen = count(user)
session_seen = count(session, 1h)
item_rate = rate(item, 1d)
taste = rate(user*brand)
local = rate(city*country)
busy = count(device*hour)
liked = history(item, user, 5)
"""
CROSSES = ["model.cross=user*item", "model.cross=device*page.slot", "model.cross=tags*age*item"]
FEATURE_CROSSES = ["model.cross=city*brand", "model.cross=user_seen*item", "model.cross=liked*item"]


def random_record(chance):
    user, item = chance.randrange(30), chance.randrange(40)
    liking = (user % 3 == item % 3) * 0.6 + item % 4 * 0.1
    return {
        "click": int(chance.random() < liking),
        "buy": int(chance.random() < liking / 3),
        "watch_ms": round(20_000 * liking + chance.gauss(0, 3000)),
        "at": 1_700_000_000 + chance.randrange(200_000),
        "key": chance.choice([chance.randrange(10**18), f'é"{chance.randrange(100)}']),
        "user": f"u{user}",
        "item": item,
        "device": chance.choice(["phone", "desk", "tv"]),
        "page.slot": chance.randrange(4),
        "session": chance.randrange(50),
        "tags": [f"t{chance.randrange(9)}" for _ in range(chance.randrange(4))],
        "seen": [chance.randrange(40) for _ in range(chance.randrange(6))],
        "age": 18 + user,
        "price": round(item * 1.5, 1),
        "place": [chance.random(), chance.gauss(0, 100)],
    }


def json_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def train_ranker(*settings, fields=FIELDS + NUMBERS, rows=640):
    chance = random.Random(0)
    records = sorted((random_record(chance) for _ in range(rows)), key=lambda r: r["at"])
    write("users.csv", "user,city\n" + "".join(f"u{i},c{i % 4}\n" for i in range(25)))
    items = "".join(f"{i},b{i % 7},{i / 3}\n" for i in range(35))
    write("items.csv", f"item,brand,weight\n{items}")
    write("brands.csv", "brand,country\n" + "".join(f"b{i},k{i % 3}\n" for i in range(6)))
    data = f"data.train={write('log.jsonl', json_lines(records))}"
    usual = ["model.hidden=32,8"] * (not any("linear" in s or "=fm" in s for s in settings))
    train(data, *usual, *settings, config=write("rank.conf", fields))


def random_request(chance, count):
    """Each name goes to the context, to the candidates, to both or to neither. A record may leave
    out one of its names, or make it null. The context always has a feature."""
    shares = chance.choice([(1, 1, 0, 0), (6, 1, 0, 0), (1, 6, 0, 0), (3, 3, 1, 1)])
    names = list(random_record(chance))
    sides = {name: chance.choices(["c", "k", "ck", ""], shares)[0] for name in names}

    def part(side):
        record = random_record(chance)
        kept = [name for name in names if side in sides[name] and chance.random() < 0.9]
        chance.shuffle(kept)
        return {name: None if chance.random() < 0.05 else record[name] for name in kept}

    parts = [("context", {"device": "tv"} | part("c"))]
    parts.append(("candidates", [part("k") for _ in range(count)]))
    chance.shuffle(parts)
    return dict(parts)


def merged_records(request):
    return [request.get("context", {}) | candidate for candidate in request["candidates"]]
