"""Generated inputs, the same on every run. Each function gives the records of one kind of job."""

import json
import random
from time import gmtime, strftime

NOON = 1_767_268_800_000  # 2026-01-01T12:00:00Z, in milliseconds
WORDS = ["red", "fox", "old", "owl", "wet", "cat", "Tall", "tree", "runs", "sleeps", "under"]
WORDS += ["café", "naïve", "Straße", "北京", "42", ",", "!"]
CITIES = ["Rome", "São Paulo", "Zürich", "a city with a long name", "TRUE", "5.0", "€uro", "NA"]


def json_lines(records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


def table(records, separator=","):
    """With a header. A list's values are joined by |."""
    rows = [list(records[0]), *(record.values() for record in records)]
    cells = [["|".join(c) if isinstance(c, list) else str(c) for c in row] for row in rows]
    return "".join(separator.join(row) + "\n" for row in cells)


def iso_time(milliseconds):
    return strftime("%Y-%m-%dT%H:%M:%SZ", gmtime(milliseconds // 1000))


def clicks(count, seed=0):
    """A column for each role that a field can have."""
    chance = random.Random(seed)
    records = []
    for number in range(count):
        user = chance.randrange(30)
        click = int(chance.random() < 0.15 + user / 60)
        records.append(
            {
                "click": click,
                "buy": click * chance.randrange(2),
                "user": user,
                "item": f"item-{int(chance.paretovariate(0.5)) % 200}",
                "city": chance.choice(CITIES),
                "tags": chance.sample(WORDS[:8], chance.randint(1, 3)),
                "price": chance.choice(["", 0, -2.5, round(chance.expovariate(0.01), 2)]),
                "age": chance.randint(18, 80),
                "weight": chance.choice([1, 1, 0.5, 2]),
                "at": iso_time(NOON + number * 3_600_000),
            }
        )
    return records


def impressions_and_clicks(count):
    """Two lists of (time, record), 20 s apart. Some clicks are late, repeated or for nothing."""
    chance = random.Random(0)
    shown, clicked = [], []
    for number, record in enumerate(clicks(count)):
        time = NOON + 20_000 * number
        features = {name: record[name] for name in ("user", "item", "price")}
        shown.append((time, {"request": f"r{number}", "at": iso_time(time), **features}))
        for _ in range(record["click"] * chance.choice([1, 1, 1, 2])):
            later = time + 1000 * chance.randrange(45 * 60)
            request = f"r{number}" if chance.random() < 0.95 else "stray"
            clicked.append((later, {"request": request, "at": iso_time(later)}))
    return shown, sorted(clicked, key=lambda event: event[0])


def sentence(chance, shortest, longest):
    return " ".join(chance.choices(WORDS, k=chance.randint(shortest, longest)))


def reviews(count, seed=0):
    chance = random.Random(seed)
    texts = [sentence(chance, 2, 30) for _ in range(count)]
    return [{"text": text, "label": ["bad", "fair", "good"][len(text) % 3]} for text in texts]


def questions(count, seed=0):
    chance = random.Random(seed)
    records = []
    for number in range(count):
        before, answer = sentence(chance, 1, 30) + " ", sentence(chance, 1, 2)
        records.append(
            {
                "id": f"q{number}",
                "question": f"after {before.split()[-1]}",
                "context": f"{before}{answer} {sentence(chance, 1, 9)}",
                "answers": [{"text": answer, "answer_start": len(before)}],
            }
        )
    return records


def squad(records):
    paragraphs = [
        {"context": record["context"], "qas": [{k: record[k] for k in record if k != "context"}]}
        for record in records
    ]
    return json.dumps({"data": [{"paragraphs": paragraphs}]})


def translations(count, seed=0):
    chance = random.Random(seed)
    sources = [sentence(chance, 1, 8) for _ in range(count)]
    return [{"source": source, "target": source[::-1]} for source in sources]


def tabbed(records):
    """Without a header."""
    return table(records, "\t").split("\n", 1)[1]


def id_rows(count, width, seed=0):
    """A label, and an id for each of `width` fields. The fields share no id."""
    chance = random.Random(seed)
    return [
        (chance.randrange(2), [1 + 9 * field + chance.randrange(9) for field in range(width)])
        for _ in range(count)
    ]


def libsvm(count, seed=0):
    rows = id_rows(count, 10, seed)
    return "".join(f"{label} {' '.join(f'{i}:1' for i in ids)}\n" for label, ids in rows)


def slots(count, seed=0):
    lines = []
    for label, ids in id_rows(count, 26, seed):
        pairs = " ".join(f"{slot}:{value}" for slot, value in enumerate(ids, 1))
        lines.append(f"click:{label} {pairs}\n")
    return "".join(lines)


def avazu(count, seed=0):
    """As in the files of PaddlePaddle's fleet example."""
    lines = []
    for label, ids in id_rows(count, 6, seed):
        wide = " ".join(f"{i}:1" for i in ids[3:])
        lines.append(f"{' '.join(map(str, ids[:3]))}\t{wide}\t{label}\n")
    return "".join(lines)


def multislot(count, seed=0):
    """Two fields of ids, and then the label."""
    rows = id_rows(count, 3, seed)
    return "".join(f"2 {a} {b} 1 {c} 1 {label}\n" for label, (a, b, c) in rows)
