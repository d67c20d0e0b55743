"""Writes the archives of tests/formats that a version lacks, for test_versions.py. Run it when a
format gets a new version, from the project's root. PIPELINE names the program that writes them.

    PYTHONPATH=. python3 tests/support/keep_version.py VERSION"""

import json
import os
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

from program import BUILD, ROOT, run, write

from tools.kafka.cluster import Cluster

TEXT = "model.layers=1 model.width=8 model.heads=2 model.feed_forward=8 data.max_seq_len=16"
WINDOWS = "job.task=mrc data.doc_stride=4 data.max_query_length=3"
WORDS = ["red", "fox", "old", "owl", "wet", "cat"]
ROWS = [
    {
        "label": n % 2,
        "text": f"{word} {WORDS[n - 1]}",
        "id": str(n),
        "question": f"after {word}",
        "context": " ".join(WORDS * 2 + WORDS[:n]),
        "answers": [WORDS[n - 5]],
        "source": f"{word} {WORDS[n - 2]}",
        "target": word[::-1],
    }
    for n, word in enumerate(WORDS)
]
TASKS = {
    "deepfm": (
        "label text id",
        "fields.label=label fields.text=categories fields.id=category model.type=deepfm "
        "model.embedding_dim=2 model.hidden=3 publish.every=1d",
    ),
    "classify": ("label text", f"job.task=classify model.type=bert {TEXT}"),
    "mrc": ("id question context answers", f"{WINDOWS} model.type=bert {TEXT}"),
    "ernie_doc": (
        "id question context answers",
        f"{WINDOWS} model.type=ernie_doc model.memory=4 {TEXT}",
    ),
    "translate": (
        "source target",
        f"job.task=translate model.type=transformer model.merges=5 answer.beam=2 {TEXT}",
    ),
}

for precision in "fp16", "int8":
    TASKS[precision] = TASKS["deepfm"][0], f"{TASKS['deepfm'][1]} publish.precision={precision}"

# Jobs of several processes, whose checkpoints have shards.
SHARDED = {
    "ranks": ("deepfm", "dist.trainers=2 guard.enabled=true"),
    "servers": ("deepfm", "dist.trainers=2 dist.backend=ps dist.servers=3"),
    "ernie_doc_ranks": ("ernie_doc", "dist.trainers=2"),
}
for name, (kind, more) in SHARDED.items():
    TASKS[name] = TASKS[kind][0], f"{TASKS[kind][1]} {more}"

NOON = 1_767_268_800_000  # 2026-01-01T12:00:00Z, in milliseconds
CLICK_MODEL = "fields.label=label fields.text=categories model.embedding_dim=2 model.hidden=3"
JOIN = f"{CLICK_MODEL} fields.id=id fields.at=time join.window=3s join.grace=0 join.train_late=true"
KAFKA = "kafka://${BROKERS}"
RANGE = f"kafka.stop=end data.train={KAFKA}"
SHUFFLED = "train.shuffle=true train.shuffle_window=3"

# Jobs that read EVENTS. A checkpoint names a file by its absolute path, so the join of files reads
# them through a command.
STREAMS = {
    "join": [*JOIN.split(), "data.train=pipe:cat shown.jsonl", "data.clicks=pipe:cat clicks.jsonl"],
    "kafka_join": f"{JOIN} {RANGE}/shown data.clicks={KAFKA}/clicks".split(),
    "kafka_range": f"{CLICK_MODEL} {RANGE}/labelled {SHUFFLED}".split(),
}

# Each topic's records, by their second. At step 2 a join holds impressions and has more to read
# (a join of topics reads 64 events at a time), and the range is within its second shuffle window.
EVENTS = {
    "shown": {n: {"id": n, "text": f"{WORDS[n % 6]} {n}"} for n in range(70)},
    "clicks": {n + 2: {"id": n} for n in range(1, 70, 3)},
    "labelled": {n: {"label": n % 2, "text": f"{WORDS[n % 6]} {n}"} for n in range(12)},
}


# The jobs whose files have each version.
QUANTIZED = ["fp16", "int8"]
ARCHIVES = {
    "1": [name for name in [*TASKS, *STREAMS] if name not in [*QUANTIZED, *SHARDED]],
    "2": QUANTIZED,
    "3": list(SHARDED),
}


def write_lines(name, records):
    write(name, "".join(json.dumps(record) + "\n" for record in records))


def write_events(settings):
    """Writes TOPIC.jsonl for each topic that the settings name."""
    for topic, events in EVENTS.items():
        if any(topic in setting.partition("=")[2] for setting in settings):
            timed = ({**record, "at": NOON + 1000 * second} for second, record in events.items())
            write_lines(f"{topic}.jsonl", timed)


def fill_topics(cluster):
    """Sends each TOPIC.jsonl to two partitions in turn. The stored offsets depend on this."""
    for path in Path().glob("*.jsonl"):
        if path.stem in EVENTS:
            cluster.ask(f"topic {path.stem} 2")
            for number, line in enumerate(path.read_text().splitlines()):
                cluster.ask(f"send {path.stem} {number % 2} {json.loads(line)['at']} {line}")
    cluster.ask("flush")


def keep(path, columns, settings):
    write_lines("rows.jsonl", ({name: row[name] for name in columns.split()} for row in ROWS))
    usual = "train.batch_size=2 train.max_steps=3 train.save_every=1 train.learning_rate=0.005"
    usual += " train.schedule=constant job.device=cpu"
    pairs = [setting.split(".", 1) for setting in [*settings, *usual.split()]]
    write("job.conf", "".join(f"[{section}]\n{line}\n" for section, line in pairs))
    run("-c", "job.conf", "job.output=out")
    run("convert", "-c", "job.conf", "rows.recordio")
    for step in 2, 3:
        model = f"out/checkpoints/step_{step}"
        write(f"at_step_{step}.txt", run("predict", model, "rows.jsonl").stdout)
        write(f"metrics_at_step_{step}.txt", run("eval", model, "rows.jsonl").stdout)
    if any(setting.startswith("publish.precision") for setting in settings):
        write("at_step_published.txt", run("predict", "out/published", "rows.jsonl").stdout)
    for kept in "checkpoints/step_2", "published":
        if Path("out", kept).exists():
            shutil.move(f"out/{kept}", ".")
    shutil.rmtree("out")
    with tarfile.open(path, "x:gz") as archive:
        for name in sorted(os.listdir()):
            archive.add(name)


def main(version):
    for name in ARCHIVES[version]:
        path = ROOT / f"tests/formats/version_{version}_{name}.tar.gz"
        if path.exists():
            continue
        with tempfile.TemporaryDirectory() as folder, Cluster(BUILD) as cluster:
            os.chdir(folder)
            if name in TASKS:
                columns, settings = TASKS[name]
                keep(path, columns, [*settings.split(), "data.train=rows.jsonl"])
            else:
                os.environ["BROKERS"] = cluster.brokers
                write_events(STREAMS[name])
                fill_topics(cluster)
                keep(path, "label text", STREAMS[name])


if __name__ == "__main__":
    main(sys.argv[1])
