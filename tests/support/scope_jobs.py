"""Runs the jobs that scopes.py describes, on a few made-up records."""

import itertools
import json
import subprocess
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from emulation import EMULATOR, ON_CUDA
from launchers import finish, mpirun, roles
from messages import avro_file, avro_record
from program import BUILD, Running, clicks, run, weights, write
from scopes import SET, USUAL, facts, has_servers, read_keys
from texts import lines_of
from web import fetch, url_in

from tools.kafka.cluster import Cluster

KEYS = read_keys()
ROWS = range(24)
IMPRESSIONS = [
    {"click": i % 2, "request": i, "at": 1700000000 + i, "I1": i, "C1": i % 3, "C2": i % 4}
    for i in ROWS
]
SCHEMA = avro_record(dict.fromkeys(IMPRESSIONS[0], "long"))
PHRASES = [" ".join(f"w{(i + j) % 7}" for j in range(2 + i % 9)) for i in ROWS]
FILES = {
    "ctr.jsonl": lines_of(IMPRESSIONS),
    "ctr.avro": avro_file(SCHEMA, IMPRESSIONS),
    "ctr.avsc": json.dumps(SCHEMA),
    "ctr.slot": "".join(f"click:{i % 2} C1:{i % 3} C2:{i % 4}\n" for i in ROWS),
    "clicks.jsonl": lines_of({"request": i, "at": 1700000001 + i} for i in ROWS[::3]),
    "classify.jsonl": lines_of({"text": PHRASES[i], "label": "ab"[i % 2]} for i in ROWS),
    "mrc.jsonl": lines_of(
        {"id": i, "question": "w1", "context": PHRASES[i], "answers": [PHRASES[i][:2]]}
        for i in ROWS
    ),
    "tag.jsonl": lines_of({"text": phrase, "spans": [[0, 2, "a"]]} for phrase in PHRASES),
    "tag.conll": "".join(f"w{i} O B-a\nw B-b O\n\n" for i in ROWS),
    "embed.jsonl": lines_of(
        {"text": PHRASES[i], "text_b": PHRASES[-i], "score": i % 2} for i in ROWS
    ),
    "translate.jsonl": lines_of({"source": phrase, "target": phrase[::-1]} for phrase in PHRASES),
    "translate.sources": "".join(f"{phrase}\n" for phrase in PHRASES),
    "translate.targets": "".join(f"{phrase[::-1]}\n" for phrase in PHRASES),
    "key": "k" * 32,
}
CLICK_JOB = "[fields]\nclick = label\nI1..I13 = number\nC1..C26 = category\n[model]\nhidden = 4\n"
TEXT_JOB = "[model]\nlayers = 1\nwidth = 8\nheads = 2\nfeed_forward = 8\n"
ANY_JOB = "[job]\nthreads = 1\n[train]\nbatch_size = 8\nmax_steps = 2\n"

# A value for each key whose type and range do not give one. It is not the default, so that it would
# change a job that used it. DATA, MODEL and CONFIG are those of the job's task.
VALUES = {
    "job.task": "ctr",
    "job.output": "out",
    "job.champion": "base",
    "job.device": "cpu",
    "job.device_plugin": EMULATOR,
    "job.metrics_listen": "127.0.0.1:0",
    **dict.fromkeys(["data.train", "data.dev", "data.test"], "DATA"),
    **dict.fromkeys(
        ["data.train_target", "data.dev_target", "data.test_target"], "translate.targets"
    ),
    "data.clicks": "clicks.jsonl",
    "data.format": "jsonl",
    "data.encoding": "latin1",
    "data.separator": "tab",
    "data.header": "false",
    "data.negative_label": "0",
    "data.word_column": "1",
    "data.tag_column": "2",
    "data.where": "click != 7",
    "data.explode": "C1",
    "data.slot_order": "slot:feasign",
    "data.schema": "ctr.avsc",
    "data.registry": "http://127.0.0.1:1",
    "data.pipe_command": "cat",
    "data.max_weight": "1000",
    "data.max_value": "1000",
    "data.done_marker": ".done",
    "data.max_seq_len": "100",
    "model.type": "linear",
    "model.field_dim": "C1: 2",
    "model.mean_pooled": "I1",
    "model.cross": "C1*C2",
    "model.wide_only": "C2",
    "model.deep_only": "C1",
    "model.init": "MODEL",
    "model.width": "4",
    "model.heads": "1",
    "model.labels": "b,a",
    "model.label_separator": "|",
    "model.lora_targets": "key",
    "model.tokenizer": "MODEL",
    "model.config": "CONFIG",
    "model.vocabulary": "100",
    "train.batch_size": "4",
    "train.batch_tokens": "40",
    "train.max_steps": "1",
    "train.loss": "mean",
    "train.label_weights": "2",
    "train.class_weights": "0:2",
    "train.best_metric": "loss",
    "train.freeze": "*bias",
    "answer.output": "answers",
    "answer.ensemble": "MODEL",
    "model.pooling": "max",
    "embed.loss": "mse",
    "embed.max_score": "5",
    "embed.prompts": "ask=w1",
    **dict.fromkeys(["embed.prompt", "embed.query_prompt", "embed.document_prompt"], "none"),
    "kafka.start": "2001-01-01",
    "kafka.stop": "end",
    "kafka.skip": "2001-01-01..2001-01-02",
    "kafka.debug": "topic",
    **dict.fromkeys(["registry.username", "registry.password", "registry.ca_file"], "word"),
    "eval.by": "C1",
    "challenger.window": "1000",
    "serve.token": "word",
    "serve.tls_certificate": "certificate.pem",
    "serve.tls_key": "key.pem",
    "serve.max_body": "1M",
    "serve.body_memory": "32M",
    "serve.batch_budget": "5ms",
    "serve.pin": "2",
    "dist.backend": "zmq",
    "dist.trainers": "2",
    "dist.role": "trainer",
    **dict.fromkeys(["dist.endpoints", "dist.current_endpoint"], "127.0.0.1:1"),
    "dist.trainer_id": "0",
    "dist.key_file": "key",
    "dist.ready_file": "ready",
}
VALUES_BY_TYPE = {"SHARE": "50%", "DURATION": "77s", "SIZE": "7M", "INTERVAL": "1", "AMOUNT": "1"}

# What some keys, and some words of a job, need to be set.
TLS = ["serve.tls_certificate=certificate.pem", "serve.tls_key=key.pem"]
JOIN_FIELDS = ["fields.request=id", "fields.at=time"]
OF_DIMENSIONS = {
    "number": ["fields.C1..C26=ignore"],
    "category": ["fields.I1..I13=ignore"],
    "number category named_label": ["fields.click=label 1"],
    "number category stateful": ["features.seen=count(C1)"],
    "number category stateful delayed rate": ["features.rate=rate(C1)", "fields.at=time"],
    "sgd": ["train.optimizer=sgd"],
    "ftrl": ["train.optimizer=ftrl"],
    "cuda": ON_CUDA,
}


def value_of(key):
    if key.name in VALUES:
        return VALUES[key.name]
    if key.type == "FLAG":
        return "false" if key.default == "true" else "true"
    if key.type == "CHOICE":
        return next(word for word in key.rule.split() if word not in ("auto", key.default))
    if key.type in VALUES_BY_TYPE:
        return VALUES_BY_TYPE[key.type]
    assert key.type in ("COUNT", "COUNTS", "NUMBER"), f"VALUES needs a value for {key.name}"
    least, _, most = key.rule.partition("..")
    tried = ["0.5", "7"] if key.type == "NUMBER" else ["3", "7"]
    return next(
        value
        for value in tried
        if value != key.default and float(least) <= float(value) <= float(most or "inf")
    )


@dataclass
class Result:
    status: int
    log: str
    outcome: object  # the weights that were trained, or the scores


class Runner:
    """A folder with the data, in which models and the results of jobs are kept for reuse."""

    def __init__(self, folder, stack):
        self.folder, self.stack = folder, stack
        self.results, self.outputs = {}, {}
        self.stored = None  # the URL of ctr.jsonl, for a test that has a store
        self.numbers = itertools.count()
        for name, content in (FILES | {"ctr.csv": clicks(len(ROWS))}).items():
            write(folder / name, content)

    @cached_property
    def topic(self):
        cluster = self.stack.enter_context(Cluster(BUILD))
        cluster.ask("topic clicks 1")
        cluster.send("clicks", 0, FILES["ctr.jsonl"])
        return cluster.address("clicks")

    def input_of(self, job):
        name = f"{facts(job, 'task')[0]}.{job['format']}"
        if job["source"] == "kafka":
            return self.topic
        if job["source"] == "s3":
            return self.stored
        return {"file": name, "synth": f"synth:{len(ROWS)}", "pipe": f"pipe:cat {name}"}[
            job["source"]
        ]

    def model_for(self, job):
        trained = USUAL | {name: job[name] for name in ("network", "feature")}
        assert self.run(trained).status == 0
        return self.outputs[json.dumps(trained)] / "model"

    def settings_for(self, job, name):
        """Gives the key its value, or the word that the job has for it."""
        value = str(value_of(KEYS[name]) if job.get(name, SET) == SET else job[name])
        if value == "DATA":
            value = self.input_of(job)
        elif value in ("MODEL", "CONFIG"):
            value = self.model_for(job) / ("config.json" if value == "CONFIG" else "")
        is_join = name == "data.clicks" and job["network"].startswith("ctr")
        return [
            *JOIN_FIELDS * (is_join and job["command"] == "train"),
            *TLS * name.startswith("serve.tls"),
            f"{name}={value}",
        ]

    def run(self, job, *keys):
        """Runs the job with these keys set too."""
        label = json.dumps(job) + "".join(keys)
        if label not in self.results:
            settings = [each for word in job.values() for each in OF_DIMENSIONS.get(word, [])]
            for name in *(name for name in job if "." in name), *keys:
                settings += self.settings_for(job, name)
            if job["command"] == "train":
                output = Path("out" if "job.output" in keys else f"out-{next(self.numbers)}")
                self.outputs[label] = output
                self.results[label] = self.train(job, settings, output)
            else:
                self.results[label] = self.score(job, settings)
        return self.results[label]

    def train(self, job, settings, output):
        task, model = job["network"].split()
        text = CLICK_JOB if task == "ctr" else TEXT_JOB
        text += f"type = {model}\n{ANY_JOB}[job]\ntask = {task}\noutput = {output}\n"
        text += f"[data]\ntrain = {self.input_of(job)}\n"
        if job["format"] == "sources":
            text += "train_target = translate.targets\n"
        arguments = ["-c", write("job.conf", text), "train.shuffle=false", *settings]
        if job["launcher"] == "pipeline" and not has_servers(job):
            arguments.append("dist.trainers=2")  # with servers, two would race
        if job["launcher"] == "mpi":
            status, log = 0, mpirun(2, arguments)
        elif job["launcher"] == "endpoints":
            status, log = 0, finish(arguments, roles(1, 1))[-1]
        else:
            done = run(*arguments, status=None)
            status, log = done.returncode, done.stderr
        return Result(status, log, None if status else weights(output))

    def score(self, job, settings):
        model = self.model_for(job)
        if job["command"] != "serve":
            done = run(job["command"], model, self.input_of(job), *settings, status=None)
            return Result(done.returncode, done.stderr, done.stdout)
        certificate = make_certificate() if TLS[0] in settings else None
        with Running("serve", model, "--listen", "127.0.0.1:0", *settings) as server:
            server.says("loaded version")
            body = Path(self.input_of(job)).read_text()
            reply = fetch(url_in(server), "/score", body, certificate=certificate)
            return Result(0, server.log, reply.text)


def make_certificate():
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test "
    command += "-addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out certificate.pem"
    subprocess.run(command.split(), check=True, capture_output=True)
    return "certificate.pem"
