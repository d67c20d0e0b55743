"""Tiny models in the layout of transformers, and edits of their files."""

import json
import shutil
from pathlib import Path

from texts import train_text


def foreign_copy(model, name):
    """Copies a trained model without what only this program writes."""
    shutil.copytree(model, name, ignore=shutil.ignore_patterns("model.json", "checksums.json"))
    edit(Path(name, "tokenizer_config.json"), pipeline_tokenizer_version=None)
    return Path(name)


def foreign_model(name, *settings):
    train_text("classify", "train.learning_rate=0.01", *settings, output=f"{name}.job")
    return foreign_copy(f"{name}.job/model", name)


def read(path):
    return json.loads(Path(path).read_text())


def edit(path, **changes):
    """Sets keys of a JSON file, which need not exist. None removes a key."""
    values = {**(read(path) if Path(path).exists() else {}), **changes}
    Path(path).write_text(json.dumps({k: v for k, v in values.items() if v is not None}))


def shard(folder, count=3):
    """Deals the tensors of model.safetensors among several files, as save_pretrained can."""
    whole = Path(folder, "model.safetensors")
    content = whole.read_bytes()
    start = 8 + int.from_bytes(content[:8], "little")
    entries = [item for item in json.loads(content[8:start]).items() if item[0] != "__metadata__"]
    files = {}
    for part in range(count):
        name, header, data = f"model-{part + 1:05}-of-{count:05}.safetensors", {}, b""
        for tensor, entry in entries[part::count]:
            first, end = entry["data_offsets"]
            header[tensor] = {**entry, "data_offsets": [len(data), len(data) + end - first]}
            data += content[start + first : start + end]
            files[tensor] = name
        text = json.dumps(header).encode()
        Path(folder, name).write_bytes(len(text).to_bytes(8, "little") + text + data)
    edit(Path(folder, "model.safetensors.index.json"), metadata={}, weight_map=files)
    whole.unlink()
