"""int8 scoring beside ONNX Runtime's, and the server with and without batching. Both need the data
in DATA, and download published models."""

import csv
import gzip
import json
import os
import selectors
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from tools.bench.harness import PIPELINE, WORK, alternate, compare, report, report_delays, run
from tools.bench.online import Client, running
from tools.bench.texts import TEXT, has_data

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
DISTILBERT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
PEER = sys.executable, "tools/bench/onnx_peer.py"
PEER_BATCHES = 8, 32, 128
REQUESTS = 1000


@dataclass
class Workload:
    name: str
    model: str
    published_onnx: str | None
    texts: list[str]
    metric: str
    judge: Callable[[Any], float]  # takes a matrix, with each text's outputs as a row


def sts_benchmark() -> Workload:
    from scipy.stats import spearmanr

    with gzip.open(TEXT / "stsb/stsb_en_test.csv.gz", "rt", newline="") as file:
        rows = list(csv.reader(file))

    def judge(vectors: Any) -> float:
        cosines = (vectors[::2] * vectors[1::2]).sum(axis=1)
        return float(spearmanr(cosines, [float(row[2]) for row in rows])[0])

    texts = [text for row in rows for text in row[:2]]
    return Workload("STS-B, MiniLM", MINILM, "Xenova/all-MiniLM-L6-v2", texts, "Spearman", judge)


def sst2() -> Workload:
    with gzip.open(TEXT / "sst2/dev.tsv.gz", "rt") as file:
        rows = [line.rstrip("\n").split("\t") for line in file][1:]

    def judge(scores: Any) -> float:
        return float((scores.argmax(axis=1) == [int(row[1]) for row in rows]).mean())

    texts = [row[0] for row in rows]
    return Workload("SST-2, DistilBERT", DISTILBERT, None, texts, "accuracy", judge)


def lines_of(texts: list[str]) -> list[bytes]:
    return [json.dumps({"text": text}).encode() + b"\n" for text in texts]


def write_texts(name: str, texts: list[str]) -> Path:
    (WORK / name).write_bytes(b"".join(lines_of(texts)))
    return WORK / name


def outputs_of(line: str) -> Any:
    prediction = json.loads(line)
    return prediction.get("embedding") or list(prediction["probabilities"].values())


def compare_with_onnx(workload: Workload) -> None:
    """Both sides tokenize, and neither's loading is timed. Only ours prints its outputs."""
    import numpy as np

    folder = WORK / "onnx" / workload.model.split("/")[1]
    if not folder.exists():
        published = [f"--published={workload.published_onnx}"] if workload.published_onnx else []
        run(*PEER, workload.model, folder, *published)
    texts, one = write_texts("texts.jsonl", workload.texts), write_texts("text.jsonl", ["one"])
    threads, metrics = len(os.sched_getaffinity(0)), {}

    def ours(precision: str) -> float:
        command = PIPELINE, "predict", f"hf:{workload.model}", "job.device=cpu"
        loading, done = (
            run(*command, each, f"score.precision={precision}") for each in (one, texts)
        )
        outputs = [outputs_of(line) for line in done.stdout.splitlines()]
        metrics[precision] = workload.judge(np.array(outputs))
        return len(outputs) / (done.seconds - loading.seconds)

    def theirs(graph: Path, batch: int) -> float:
        flags = f"--texts={texts}", f"--batch={batch}", f"--threads={threads}"
        done = json.loads(run(*PEER, workload.model, graph, *flags).stdout)
        metrics["ONNX Runtime"] = workload.judge(np.array(done["outputs"]))
        return len(workload.texts) / float(done["seconds"])

    graph = max(folder.iterdir(), key=partial(theirs, batch=32))
    exact, batch = ours("fp32"), max(PEER_BATCHES, key=partial(theirs, graph))
    rate, peer = alternate(partial(ours, "int8"), partial(theirs, graph, batch))
    compare(workload.name, rate, "ONNX Runtime int8", peer, "texts/s")
    report("its fastest set-up", f"the {graph.stem} graph, in batches of {batch}")
    compare(workload.name, rate, "fp32", exact, "texts/s")
    report(workload.metric, ", ".join(f"{name} {value:.4f}" for name, value in metrics.items()))


def int8() -> None:
    if has_data():
        compare_with_onnx(sts_benchmark())
        compare_with_onnx(sst2())


def requests_per_second(
    settings: list[str], bodies: list[bytes], connections: int, latencies: list[float]
) -> float:
    """Each connection sends its next request once it has a reply."""
    command = PIPELINE, "serve", f"hf:{MINILM}", "--listen", "127.0.0.1:0", "job.device=cpu"
    with running(*command, *settings, until="loaded") as log:
        waiting, left, start = selectors.DefaultSelector(), iter(bodies), time.perf_counter()
        for client in [Client(log) for _ in range(connections)]:
            waiting.register(client.socket, selectors.EVENT_READ, client)
            client.send(next(left))
        while waiting.get_map():
            for key, _ in waiting.select():
                key.data.receive()
                latencies.append(time.perf_counter() - key.data.sent_at)
                if body := next(left, None):
                    key.data.send(body)
                else:
                    waiting.unregister(key.fileobj)
                    key.data.socket.close()
        return len(bodies) / (time.perf_counter() - start)


def batching() -> None:
    """One sentence of STS-B in each request."""
    if not has_data():
        return
    bodies = lines_of(sts_benchmark().texts[:REQUESTS])
    for precision, connections in ("fp32", 32), ("int8", 32), ("int8", 1):
        settings = {"batched": [f"score.precision={precision}"]}
        settings["alone"] = [*settings["batched"], "serve.batch_budget=0"]
        latencies: dict[str, list[float]] = {name: [] for name in settings}
        batched, alone = alternate(
            *(
                partial(requests_per_second, settings[name], bodies, connections, latencies[name])
                for name in settings
            )
        )
        compare(f"{precision}, {connections} at a time", batched, "alone", alone, "requests/s")
        for name, seconds in latencies.items():
            report_delays(f"latency, {name}", seconds)
