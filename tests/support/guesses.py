"""Runs `pipeline init` on generated files, and reads the config that it prints."""

import csv
import io
import json
import random
import re
from dataclasses import dataclass

from program import run, write

ENGLISH = ["the", "a", "film", "hotel", "was", "lovely", "dull", "and", "but", "not", "very", "it"]


@dataclass
class Guess:
    """The printed config, which is also in job.conf. guess["data.header"] is a value, or None."""

    text: str
    log: str

    def values(self, name):
        found, section = [], ""
        for line in self.text.split("\n"):
            if line.startswith("["):
                section = line.strip("[]")
            elif setting := re.fullmatch(r'("[^"]*"|[^#=]+?) = (".*?"|.*?)( +# .*)?', line):
                key, value = (part.strip('"') for part in setting.group(1, 2))
                if f"{section}.{key}" == name:
                    found.append(value)
        return found

    def __getitem__(self, name):
        (value,) = self.values(name) or [None]
        return value

    def roles(self, *names):
        return [self[f"fields.{name}"] for name in names]


def init(*arguments):
    done = run("init", *arguments)
    write("job.conf", done.stdout)
    return Guess(done.stdout, done.stderr)


def guess(content, *arguments):
    return init(write("data", content), *arguments)


def refusal(content, *arguments):
    return run("init", write("data", content), *arguments, status=2).stderr


def counts(*settings):
    """What the printed config makes of all its input."""
    return json.loads(run("inspect", "-c", "job.conf", "-n", 0, *settings).stdout)


def rows_of(make, count=300):
    """`make` takes a seeded generator, and returns a row as a dict."""
    rng = random.Random(5)
    return [make(rng) for _ in range(count)]


def table(rows, header=True, **dialect):
    out = io.StringIO()
    writer = csv.writer(out, lineterminator="\n", **dialect)
    writer.writerows([rows[0].keys()] * header + [row.values() for row in rows])
    return out.getvalue()


def sentence(rng, words=ENGLISH, length=9, between=" "):
    return between.join(rng.choices(words, k=length))
