"""Random tables with awkward values, and the check that a written one is read back the same."""

import itertools
import os
import random
import struct

from program import run, write
from texts import objects

SEEDS = range(int(os.environ.get("TABLE_SEEDS", 8)))
COLUMNS = ["click", "price", "user", "city"]
FIELDS = "[fields]\nclick = label\nprice = number\nuser = category\ncity = category\n"
LIST_FIELDS = FIELDS + "tags = categories\nvector = numbers 3\n"
AWKWARD = [",", ";", "|", '"', "'", "\\", " ", "\t", "\n", "#", "::", "é", "中", '""', "[", "}"]


def random_text(chance, awkward):
    pieces = [chance.choice(["ab", "Rome", "x7", *awkward]) for _ in range(chance.randrange(5))]
    pieces.insert(chance.randrange(len(pieces) + 1), "q")
    return "".join(pieces).strip()


def random_table(seed, lists=False, without=""):
    """Each table draws its own few awkward characters, apart from those in `without`."""
    chance = random.Random(seed)
    allowed = [piece for piece in AWKWARD if set(piece).isdisjoint(without)]
    awkward = chance.sample(allowed, min(len(allowed), chance.randrange(1, 6)))
    missing = chance.choice([0, 0.2])
    rows = []
    for _ in range(chance.choice([12, 60])):
        values = {
            "price": chance.randrange(-80000, 80000) / chance.choice([1, 16]),
            "user": chance.randrange(10 ** chance.randrange(1, 10)),
            "city": random_text(chance, awkward),
        }
        row = {"click": chance.randrange(2)}
        row |= {key: None if chance.random() < missing else value for key, value in values.items()}
        if lists:
            row["tags"] = [random_text(chance, awkward) for _ in range(chance.randrange(4))]
            row["vector"] = [chance.randrange(-99, 99) / 8 for _ in range(3)]
        rows.append(row)
    return rows


def as_float(number):
    return number if number is None else struct.unpack("f", struct.pack("f", number))[0]


def comparable(row):
    user = row["user"]
    return row | {"price": as_float(row["price"]), "user": user if user is None else str(user)}


def read_back(path, fields, *settings):
    config = write("table.conf", fields)
    shown = run("inspect", "-c", config, "-n", 999, f"data.train={path}", *settings, status=None)
    assert shown.returncode in (0, 1), shown.stderr
    return shown, [comparable(row) for row in objects(shown.stdout)]


def first_difference(found, expected):
    return next(pair for pair in itertools.zip_longest(found, expected) if pair[0] != pair[1])


def check_table(path, rows, stated=(), fields=None):
    """With the `stated` settings the rows must be read exactly. Without them they must be too,
    unless the dialect needs settings and a message names the one that decides."""
    fields = fields or (LIST_FIELDS if "tags" in rows[0] else FIELDS)
    expected = [comparable(row) for row in rows]
    shown, found = read_back(path, fields, *stated)
    assert found == expected, (first_difference(found, expected), shown.stderr)
    if stated:
        shown, found = read_back(path, fields)
        is_named = any(setting.split("=")[0] in shown.stderr for setting in stated)
        assert found == expected or is_named, (first_difference(found, expected), shown.stderr)
