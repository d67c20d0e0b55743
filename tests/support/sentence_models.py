"""Tiny models in sentence-transformers' layout, and records for them."""

import json
import random
import shutil
from array import array
from pathlib import Path

from program import run, write
from texts import lines_of, objects, train_text

WORDS = ["cat", "river", "house", "lamp", "road", "bird", "stone", "ship", "sees", "finds", "dull"]
DENSE = {"in_features": 16, "out_features": 5, "activation_function": "torch.nn.Tanh"}


def phrase(chance):
    return " ".join(chance.choices(WORDS, k=chance.randint(1, 7)))


def write_records(name, kind, count=70, seed=0):
    """`kind` is pairs, scores or negatives. The last has from none to three of them in a record."""
    chance, records = random.Random(seed), []
    for _ in range(count):
        records.append({"anchor": phrase(chance), "positive": phrase(chance)})
        if kind == "scores":
            records[-1]["score"] = chance.randint(0, 4) / 4
        if kind == "negatives":
            records[-1]["negatives"] = [phrase(chance) for _ in range(chance.randint(0, 3))]
    return write(name, lines_of(records))


def embeddings(model, texts, *settings):
    stdin = lines_of({"text": text} for text in texts)
    done = run("predict", model, "job.threads=1", *settings, stdin=stdin)
    return [line["embedding"] for line in objects(done.stdout)]


def edit(path, **changes):
    settings = json.loads(Path(path).read_text()) if Path(path).exists() else {}
    write(path, json.dumps(settings | changes))


def list_modules(folder, *classes):
    entries = [
        {"path": f"{i}_{name}" * bool(i), "type": f"sentence_transformers.models.{name}"}
        for i, name in enumerate(classes)
    ]
    write(Path(folder, "modules.json"), json.dumps(entries))


def write_dense(folder):
    chance, header, content = random.Random(1), {}, b""
    for name, shape in ("linear.weight", [5, 16]), ("linear.bias", [5]):
        values = array("f", (chance.gauss(0, 0.3) for _ in range(80 if len(shape) > 1 else 5)))
        offsets = [len(content), len(content) + 4 * len(values)]
        header[name] = {"dtype": "F32", "shape": shape, "data_offsets": offsets}
        content += values.tobytes()
    text = json.dumps(header).encode()
    write(Path(folder, "model.safetensors"), len(text).to_bytes(8, "little") + text + content)
    write(Path(folder, "config.json"), json.dumps(DENSE))


def foreign_model(folder="start", dense=True):
    """A model as sentence-transformers would have saved it: with none of this program's files."""
    train_text("embed", "train.max_steps=1", "--fresh", output="tiny")
    shutil.copytree("tiny/model", folder)
    for name in "model.json", "checksums.json":
        Path(folder, name).unlink()
    if dense:
        list_modules(folder, "Transformer", "Pooling", "Dense", "Normalize")
        write_dense(Path(folder, "2_Dense"))
    return Path(folder)
