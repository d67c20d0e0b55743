"""The jobs that both builds run. Each takes about ten steps."""

import io
import json
import tarfile
from dataclasses import dataclass
from pathlib import Path

import samples
from program import write
from samples import json_lines

# Later settings replace earlier ones, and a job's own replace these.
COMMON = "job.device=cpu job.threads=1 train.log_every=1 train.save_every=3 train.keep_last=99"


@dataclass(frozen=True)
class Job:
    config: str
    settings: str
    rows: str  # a labelled file to score
    resumes_in_window: bool = False  # whether the checkpoint must lie within a shuffle window

    def arguments(self, cluster=None, **replacements):
        words = f"{COMMON} {self.settings}".split()
        settings = dict(word.split("=", 1) for word in words) | replacements
        if cluster:
            settings = {k: v.replace("BROKERS", cluster.brokers) for k, v in settings.items()}
        return ["-c", self.config, *(f"{key}={value}" for key, value in settings.items())]

    @property
    def uses_kafka(self):
        return "BROKERS" in self.settings

    @property
    def publishes(self):
        return "publish.every" in self.settings


def write_inputs(release):
    """Writes the files of all the jobs into the working directory."""
    Path("conf").symlink_to(release.configs)
    write("empty.conf", "")
    write("fields.conf", FIELDS)
    write("criteo.tsv", release.run("synth", "--rows", 40, "--seed", 9))
    for name, count, seed in ("train", 150, 1), ("dev", 40, 2):
        write(f"clicks_{name}.csv", samples.table(samples.clicks(count, seed)))
        write(f"{name}.libsvm", samples.libsvm(count, seed))
        write(f"{name}.slots", samples.slots(4 * count, seed))
        write(f"{name}.avazu", samples.avazu(count, seed))
    damaged = [row | {"age": "old"} if row["user"] == 7 else row for row in samples.clicks(150)]
    write("damaged.csv", samples.table(damaged))
    write("dev.multislot", samples.multislot(40))
    for name, count, seed in ("train", 24, 1), ("dev", 6, 2):
        write(f"reviews_{name}.jsonl", json_lines(samples.reviews(count, seed)))
        write(f"questions_{name}.jsonl", json_lines(samples.questions(count, seed)))
        write(f"pairs_{name}.tsv", samples.tabbed(samples.translations(count, seed)))
    kindness = [{**review, "label": "kind"} for review in samples.reviews(6)]  # a label of synth:
    write("kindness.jsonl", json_lines(kindness))
    shown, clicked = samples.impressions_and_clicks(300)
    write("shown.jsonl", json_lines(record for _, record in shown))
    write("clicked.jsonl", json_lines(record for _, record in clicked))
    write("joined.jsonl", json_lines(samples.clicks(40, seed=2)))
    with tarfile.open("wmt16.tar.gz", "w:gz") as archive:
        member = tarfile.TarInfo("wmt16/train")
        pairs = samples.tabbed(samples.translations(64 * 7)).encode()
        member.size = len(pairs)
        archive.addfile(member, io.BytesIO(pairs))


def fill_topics(release, cluster):
    """Each topic has three partitions. A message of `criteo` has five rows."""
    rows = release.run("synth", "--rows", 600, "--ids", 200).splitlines()
    topics = {"criteo": [(samples.NOON + n, "|".join(rows[n : n + 5])) for n in range(0, 600, 5)]}
    for topic, events in zip(
        ("shown", "clicked"), samples.impressions_and_clicks(300), strict=True
    ):
        topics[topic] = [(time, json.dumps(record)) for time, record in events]
    for topic, messages in topics.items():
        cluster.ask(f"topic {topic} 3")
        for number, (time, text) in enumerate(messages):
            cluster.ask(f"send {topic} {number % 3} {time} {text}")
    cluster.ask("flush")


# What the shipped configs read from the environment.
ENVIRONMENT = {"AVAZU": "train.avazu", "SLOTS": "train.slots"}

KAFKA_JOIN = "data.train=kafka://BROKERS/shown data.clicks=kafka://BROKERS/clicked"


def shipped(name, settings, rows):
    return f"conf/{name}.conf", Job(f"conf/{name}.conf", settings, rows)


SHIPPED = dict(
    [
        shipped(
            "ctr",
            "data.train=synth:2000 data.test=synth:300,seed=2,skip=2000 job.threads=2",
            "criteo.tsv",
        ),
        shipped(
            "ctr-kafka",
            "data.train=kafka://BROKERS/criteo kafka.stop=end train.batch_size=64",
            "criteo.tsv",
        ),
        shipped("ctr-join", f"{KAFKA_JOIN} kafka.stop=end train.batch_size=32", "joined.jsonl"),
        shipped(
            "deepfm", "data.train=train.libsvm data.test=dev.libsvm train.epochs=8", "dev.libsvm"
        ),
        shipped(
            "classify",
            "data.train=synth:64 data.dev=synth:16,skip=64 job.threads=2",
            "kindness.jsonl",
        ),
        shipped("mrc", "data.train=synth:48 data.dev=synth:8,skip=48", "questions_dev.jsonl"),
        shipped(
            "mrc-ernie-doc",
            "data.train=synth:48,before=28 data.dev=synth:8,before=28,skip=48",
            "questions_dev.jsonl",
        ),
        shipped(
            "wmt",
            "data.train=synth:60 data.dev=synth:3,skip=60 train.epochs=3 train.save_every=1",
            "pairs_dev.tsv",
        ),
        shipped("paddle/ctr", "train.epochs=3", "dev.multislot"),
        # A save after each step waits for its push, so no pull is stale and the bits are fixed.
        shipped("paddle/downpour", "train.save_every=1", "dev.slots"),
        shipped(
            "paddle/ernie-doc",
            "data.train=questions_dev.jsonl data.dev=questions_dev.jsonl train.batch_size=2 "
            "train.epochs=2 model.width=16",
            "questions_dev.jsonl",
        ),
        shipped(
            "paddle/wmt16", "model.layers=2 model.width=32 model.feed_forward=48", "pairs_dev.tsv"
        ),
    ]
)

FIELDS = """[fields]
click = label
user = category, group
item = category
city = category
tags = categories |
price = number
age = number
weight = weight
at = time
"""


def click_job(network, settings=""):
    usual = (
        f"model.type={network} model.embedding_dim=4 model.hidden=6,3 data.train=clicks_train.csv "
        "data.dev=clicks_dev.csv data.test=clicks_dev.csv train.batch_size=24 train.epochs=2 "
        "train.shuffle=true train.shuffle_window=100 train.eval_every=4 publish.every=1d"
    )
    return Job("fields.conf", f"{usual} {settings}", "clicks_dev.csv", resumes_in_window=True)


def text_job(task, data, settings):
    train, dev = data.replace("*", "train"), data.replace("*", "dev")
    usual = (
        f"job.task={task} data.train={train} data.dev={dev} data.test={dev} data.max_seq_len=24 "
        "model.layers=2 model.width=8 model.heads=2 model.feed_forward=12 train.batch_size=5 "
        "train.epochs=2 train.learning_rate=0.01"
    )
    return Job("empty.conf", f"{usual} {settings}", dev, resumes_in_window=True)


WINDOWS = "data.doc_stride=12 data.max_query_length=4 train.batch_size=12"

# Small jobs that between them use each network, optimiser and way to store a position.
SMALL = {
    "linear": click_job("linear", "train.optimizer=ftrl train.l1=0.01 model.cross=user*city"),
    "wide_deep": click_job(
        "wide_deep",
        "table.admit_after=2 table.evict_after=2d table.max_memory=4M model.dropout=0.2 "
        "eval.by=city eval.importance=true",
    ),
    "fm": click_job("fm", "train.optimizer=sgd data.negatives=70% model.mean_pooled=tags"),
    "deepfm": click_job("deepfm", "fields.buy=label train.label_weights=1,0.5 train.l2=0.01"),
    "dcn2": click_job(
        "dcn2", "model.cross_rank=2 model.field_dim=item:6 train.optimizer=adam train.warmup=3"
    ),
    "dlrm": click_job(
        "dlrm", "model.wide_only=city train.freeze=deep.0.* data.dev= data.dev_share=0.2"
    ),
    "paddle_ctr": click_job(
        "paddle_ctr", "model.deep_only=tags fields.price=category fields.age=category"
    ),
    "bad_records": click_job(
        "linear", "data.train=damaged.csv data.max_bad=10 train.epochs=1 train.batch_size=8"
    ),
    "two_ranks": click_job("deepfm", "dist.trainers=2"),
    "parameter_servers": click_job("wide_deep", "dist.backend=ps dist.trainers=2 dist.servers=2"),
    "join": Job(
        "conf/ctr-join.conf",
        "data.train=shown.jsonl data.clicks=clicked.jsonl train.batch_size=32 publish.every=1d",
        "joined.jsonl",
    ),
    "kafka_range": Job(
        "conf/ctr-kafka.conf",
        "data.train=kafka://BROKERS/criteo kafka.stop=end train.batch_size=64 model.hidden=4 "
        "train.shuffle=true train.shuffle_window=250 publish.every=1d",
        "criteo.tsv",
        resumes_in_window=True,
    ),
    "classify": text_job("classify", "reviews_*.jsonl", "train.accumulate=2 train.patience=5"),
    "classify_ernie_doc": text_job(
        "classify", "reviews_*.jsonl", "model.type=ernie_doc model.memory=6 data.doc_stride=12"
    ),
    "mrc": text_job(
        "mrc", "questions_*.jsonl", f"{WINDOWS} train.recompute=true answer.null_threshold=0"
    ),
    "mrc_two_ranks": text_job("mrc", "questions_*.jsonl", f"{WINDOWS} dist.trainers=2"),
    "mrc_ernie_doc": text_job(
        "mrc",
        "questions_*.jsonl",
        f"{WINDOWS} model.type=ernie_doc model.memory=6 train.repeat_input=true train.epochs=1",
    ),
    "translate": text_job(
        "translate",
        "pairs_*.tsv",
        "model.merges=20 answer.beam=2 train.average=2 train.group_by_length=true",
    ),
}

JOBS = SHIPPED | SMALL
