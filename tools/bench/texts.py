"""The text jobs, beside Hugging Face's libraries and torch.nn. They need the data in DATA."""

import gzip
import json
import os
import shutil
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from tools.bench.harness import (
    DATA,
    OUTPUT,
    PIPELINE,
    WORK,
    alternate,
    compare,
    gemm_share,
    of_bandwidth,
    report,
    run,
)

TEXT = DATA / "text"
UNCASED = TEXT / "vocab/bert-base-uncased"
WINDOWS = WORK / "windows.jsonl"
WARMING_STEPS = 3


def has_data() -> bool:
    if not TEXT.is_dir():
        report("skipped", "DATA does not name the data folder")
    return TEXT.is_dir()


def tokenizers() -> None:
    """SQuAD's paragraphs, on one thread. Our time is the whole command's, with its printing."""
    if not has_data():
        return
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    import tokenizers as library

    squad = json.loads(gzip.decompress((TEXT / "squad/train-v1.1.rebuilt.json.gz").read_bytes()))
    lines = [
        p["context"].replace("\n", " ") for article in squad["data"] for p in article["paragraphs"]
    ]
    path, roberta = WORK / "paragraphs.txt", TEXT / "vocab/roberta-base"
    size = path.write_bytes("\n".join(lines * 4).encode())
    peers = {
        UNCASED: library.BertWordPieceTokenizer(str(UNCASED / "vocab.txt")),
        roberta: library.ByteLevelBPETokenizer(
            str(roberta / "vocab.json"), str(roberta / "merges.txt")
        ),
    }

    def ours(folder: Path) -> float:
        return size / run(PIPELINE, "tokenize", folder, path, keep_stdout=False).seconds / 1e3

    def theirs(folder: Path) -> float:
        start = time.perf_counter()
        peers[folder].encode_batch(lines[::4])
        return len("\n".join(lines[::4]).encode()) / (time.perf_counter() - start) / 1e3

    for folder in peers:
        mine, peer = alternate(partial(ours, folder), partial(theirs, folder))
        compare(folder.name, mine, "tokenizers", peer, "kB/s", of_bandwidth(mine * 1e3, threads=1))


def unigram() -> None:
    """XLM-R's tokenizer, on one thread: loading it, and then English and Chinese texts. Our times
    are the whole command's, so its rates include the loading and the printing."""
    if not has_data():
        return
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    file = hf_hub_download("FacebookAI/xlm-roberta-base", "tokenizer.json")
    path, peer = WORK / "texts.txt", Tokenizer.from_file(file)

    def our_seconds() -> float:
        return run(PIPELINE, "tokenize", Path(file).parent, path, keep_stdout=False).seconds

    def their_seconds(work: Callable[[], object]) -> float:
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    path.write_text("")
    loads = alternate(our_seconds, partial(their_seconds, partial(Tokenizer.from_file, file)))
    compare("XLM-R: loading", loads[0] * 1e3, "tokenizers", loads[1] * 1e3, "ms")
    for name in "sst2", "chnsenticorp":
        text = gzip.decompress((TEXT / name / "train.tsv.gz").read_bytes())
        lines, copies = text.decode().split("\n")[::4], 20_000_000 // len(text)
        path.write_bytes(text * copies)
        mine, theirs = alternate(
            our_seconds, partial(their_seconds, partial(peer.encode_batch, lines))
        )
        rate, peer_rate = copies * len(text) / mine, len("\n".join(lines).encode()) / theirs
        compare(f"XLM-R: {name}", rate / 1e3, "tokenizers", peer_rate / 1e3, "kB/s")


@dataclass
class TextJob:
    name: str
    config: str
    settings: list[str]
    steps: int


@dataclass
class Cost:
    tokens_per_second: float
    peak_bytes: int


def encoder(width: int) -> list[str]:
    shape = ["model.layers=6", f"model.width={width}", "model.heads=12"]
    return [f"model.tokenizer={UNCASED}", *shape]


SST2 = f"data.train={TEXT}/sst2/train.tsv.gz"
SQUAD = f"data.train={TEXT}/squad/dev-v1.1.json.gz"
MULTI30K = [
    f"data.train={TEXT}/multi30k/tok/train.lc.norm.tok.en.gz",
    f"data.train_target={TEXT}/multi30k/tok/train.lc.norm.tok.de.gz",
    "train.batch_tokens=4096",
    "train.group_by_length=true",
    "train.shuffle=true",
]
SST2_MINILM = TextJob("SST-2, width 384", "classify", [SST2, *encoder(384)], 36)
SST2_DISTILBERT = TextJob("SST-2, width 768", "classify", [SST2, *encoder(768)], 18)
SQUAD_MINILM = TextJob("SQuAD, width 384", "mrc", [SQUAD, *encoder(384)], 12)
MULTI30K_SMALL = TextJob("Multi30k, wmt.conf", "wmt", MULTI30K, 12)
MULTI30K_BASE = TextJob("Multi30k, paddle/wmt16.conf", "paddle/wmt16", MULTI30K, 6)


def measure(job: TextJob, peers: list[list[str]]) -> list[Cost]:
    """Our cost, then that of text_peer.py with each list of flags. Neither side's start or first
    steps are timed. We read raw text while we train, and the peer gets it tokenized."""
    config = "-c", f"conf/{job.config}.conf"
    settings = *config, "job.device=cpu", "data.dev=", "train.average=1", *job.settings
    WINDOWS.write_text(run(PIPELINE, "inspect", *settings, "-n", 30_000).stdout)
    peaks = [0] * (1 + len(peers))

    def ours() -> float:
        shutil.rmtree(OUTPUT, ignore_errors=True)
        steps = f"train.max_steps={job.steps}", f"train.log_every={WARMING_STEPS}"
        done = run(PIPELINE, *settings, f"job.output={OUTPUT}", *steps)
        peaks[0] = max(peaks[0], done.peak_bytes)
        events = [json.loads(line) for line in (OUTPUT / "metrics.jsonl").read_text().splitlines()]
        return float(statistics.harmonic_mean([event["tokens_per_second"] for event in events[1:]]))

    def theirs(index: int, flags: list[str]) -> float:
        script = "tools/bench/text_peer.py", WINDOWS, OUTPUT / "model"
        done = run(sys.executable, *script, f"--steps={job.steps}", *flags)
        peaks[index] = max(peaks[index], done.peak_bytes)
        return float(json.loads(done.stdout)["tokens_per_second"])

    rates = alternate(ours, *(partial(theirs, *peer) for peer in enumerate(peers, 1)))
    return [Cost(rate, peak) for rate, peak in zip(rates, peaks, strict=True)]


def compare_jobs(jobs: list[TextJob], peers: dict[str, list[str]]) -> None:
    if not has_data():
        return
    for job in jobs:
        ours, *others = measure(job, list(peers.values()))
        rate = ours.tokens_per_second
        for name, peer in zip(peers, others, strict=True):
            share = gemm_share(rate, "tokens")
            compare(job.name, rate, name, peer.tokens_per_second, "tokens/s", share)
            memory = f"{job.name}: peak memory"
            compare(memory, ours.peak_bytes / 1e6, name, peer.peak_bytes / 1e6, "MB")


def classify() -> None:
    peers = {"transformers, grouped": ["--grouped"], "transformers, padded": []}
    compare_jobs([SST2_MINILM, SST2_DISTILBERT], peers)


def mrc() -> None:
    compare_jobs([SQUAD_MINILM], {"transformers, grouped": ["--grouped"]})


def translate() -> None:
    compare_jobs([MULTI30K_SMALL, MULTI30K_BASE], {"torch.nn, grouped": ["--grouped"]})
