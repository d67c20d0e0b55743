"""Reads what a job wrote, and compares two such readings."""

import hashlib
import json
import re
from pathlib import Path

from tools.gpu.agreement import with_shards

# These depend on timing, the path or the machine, or are messages. They may have any value.
UNSTEADY = {
    *("seconds", "time", "examples_per_second", "tokens_per_second", "ring_fill", "limit"),
    *("cpu", "device", "job.output", "seconds_waited", "bytes_sent_per_step", "reason"),
}


def differences(released, today, path=""):
    """What `today` lacks or has changed, a line for each. It may have more members."""
    if isinstance(released, dict) and isinstance(today, dict):
        for name, value in released.items():
            if name not in today:
                yield f"{path}/{name} is missing"
            else:
                yield from differences(value, today[name], f"{path}/{name}")
    elif isinstance(released, list) and isinstance(today, list) and len(released) == len(today):
        for index, pair in enumerate(zip(released, today, strict=True)):
            yield from differences(*pair, f"{path}/{index}")
    elif released != today:
        yield f"{path} was {released!r:.200} and is {today!r:.200}"


def assert_kept(released, today, what):
    __tracebackhide__ = True
    assert released, f"the release gives nothing for {what}"
    lines = list(differences(released, today))
    if lines:
        shown = "\n  ".join(lines[:20])
        raise AssertionError(f"{what}: {len(lines)} differences from the release\n  {shown}")


def steady(value, is_unsteady=False):
    """The same JSON, with None for each value that UNSTEADY names."""
    if isinstance(value, dict):
        return {name: steady(v, is_unsteady or name in UNSTEADY) for name, v in value.items()}
    if is_unsteady:
        return None
    if isinstance(value, list):
        return [steady(item) for item in value]
    return value


def objects(text):
    return [json.loads(line) for line in text.split("\n") if line]


def read_tensors(path, keyed_by):
    """Each tensor's type, shape and a hash of its bytes. A table's rows have no defined order, so
    they are sorted by the table's keys, which are in the file `keyed_by`."""
    tensors, keys = split_tensors(path), split_tensors(keyed_by)
    result = {}
    for name, (entry, data) in tensors.items():
        table, _, column = name.partition(".")
        if name.endswith((".adam", ".adagrad", ".ftrl")) and not data.strip(b"\0"):
            continue  # missing state loads as zeros, and a frozen weight no longer has any
        if data and column == "removed":
            data = b"".join(sorted(rows_of(entry, data)))
        elif data and f"{table}.keys" in keys and column != "candidates":
            rows = zip(rows_of(*keys[f"{table}.keys"]), rows_of(entry, data), strict=True)
            data = b"".join(row for _, row in sorted(rows))
        result[name] = f"{entry['dtype']}{entry['shape']} {hashlib.sha256(data).hexdigest()[:16]}"
    return result


def split_tensors(path):
    """The tensors of a sharded checkpoint are joined, as the first release wrote them."""
    tensors = {}
    for part in with_shards(path):
        for name, (entry, data) in split_one_file(part).items():
            if name in tensors:
                entry["shape"][0] += tensors[name][0]["shape"][0]
                data = tensors[name][1] + data
            tensors[name] = entry, data
    return tensors


def split_one_file(path):
    content = path.read_bytes()
    start = 8 + int.from_bytes(content[:8], "little")
    header = json.loads(content[8:start])
    header.pop("__metadata__", None)
    return {
        name: (entry, content[start + entry["data_offsets"][0] : start + entry["data_offsets"][1]])
        for name, entry in header.items()
    }


def rows_of(entry, data):
    size = len(data) // entry["shape"][0]
    return [data[at : at + size] for at in range(0, len(data), size)]


def read_file(path):
    if path.name in ("checksums.json", "report.html", "manifest.json") or path.name[:6] == "shard_":
        return None
    if path.name == "model.json" and path.with_name("manifest.json").exists():
        return {**steady(json.loads(path.read_text())), "version": 1}
    if path.suffix == ".safetensors":
        return read_tensors(path, keyed_by=path.with_name("model.safetensors"))
    if path.suffix == ".json":
        return steady(json.loads(path.read_text()))
    if path.suffix == ".jsonl":
        return steady(objects(path.read_text()))
    return path.read_bytes()


def read_output(folder):
    """A job's output folder, by path. published/ is left out: its names come from the clock."""
    files = {str(p.relative_to(folder)): p for p in sorted(Path(folder).rglob("*")) if p.is_file()}
    return {
        name: read_file(path)
        for name, path in files.items()
        if not name.startswith((".", "published/"))
    }


def checkpoints_of(folder):
    """In order of step."""
    return sorted(Path(folder).glob("checkpoints/step_*"), key=lambda path: int(path.name[5:]))


def settings_of(config):
    """The values of each key of a config's text, without the comments."""
    settings, section = {}, ""
    for line in config.splitlines():
        line = re.sub(r'("[^"]*")|(?:^|\s)#.*', lambda found: found[1] or "", line).strip()
        if line.startswith("["):
            section = line.strip("[]")
        elif line:
            key, _, value = line.partition("=")
            settings.setdefault(f"{section}.{key.strip()}", []).append(value.strip())
    return settings
