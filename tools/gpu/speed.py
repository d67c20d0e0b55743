"""The benchmarks of the GPU check: each job in bf16, beside the faster of eager and compiled
PyTorch, and the time of each of its kernels."""

import json
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from agreement import Result, Rig, summary_of
from text_agreement import for_texts

HERE = Path(__file__).resolve().parent
LOG_ROWS = 8_000_000
PEER_MODES = {"eager": [], "compiled": ["--compiled"]}

# DLRM-DCNv2 in MLPerf Training 4.0, on each of eight H100s at a batch of 6,912 each.
MLPERF_ROWS_PER_SECOND = 1_720_000


@dataclass
class Job:
    config: str
    settings: list[str]
    peer_flags: list[str] | None  # None if the job has no peer
    target: float | None = None

    @property
    def is_text(self) -> bool:
        return self.config != "ctr.conf"


def wide_deep(dim: int, hidden: str, batch: int, target: float) -> Job:
    settings = [f"model.embedding_dim={dim}", f"model.hidden={hidden}", f"train.batch_size={batch}"]
    return Job(
        "ctr.conf", settings, [f"--dim={dim}", f"--hidden={hidden}", f"--batch={batch}"], target
    )


def jobs_of(data: Path | None) -> dict[str, Job]:
    """Without the data folder, the text jobs train on generated texts."""
    squad, multi30k = ["data.train=synth:9000,before=370"], ["data.train=synth:200000"]
    if data:
        text, pairs = data / "text", data / "text/multi30k/tok/train.lc.norm.tok"
        squad = [
            f"data.train={text}/squad/dev-v1.1.json.gz",
            f"model.tokenizer={text}/vocab/bert-base-uncased",
        ]
        multi30k = [f"data.train={pairs}.en.gz", f"data.train_target={pairs}.de.gz"]
    base = ["model.layers=12", "model.width=768", "model.heads=12", "train.batch_size=32"]
    # MLPerf's model also has a bottom network for the numbers, and 214 ids in each row.
    dcn2 = ["model.type=dcn2", "model.embedding_dim=128", "model.hidden=1024,1024,512,256"]
    dcn2 += ["model.cross_layers=3", "model.cross_rank=512", "train.batch_size=6912"]
    return {
        "wide_deep 128,64, batch 256": wide_deep(8, "128,64", 256, 15),
        "wide_deep 400,400,400, batch 4096": wide_deep(16, "400,400,400", 4096, 5),
        "bert-base on squad": Job("mrc.conf", [*squad, *base], [], 1.3),
        "wmt.conf": Job("wmt.conf", multi30k, [], 3),
        "dcn2 in mlperf's shape": Job("ctr.conf", [*dcn2, "train.max_steps=400"], None),
    }


def write_log(rig: Rig) -> Path:
    log = rig.scratch / "log.tsv"
    if not log.exists():
        script = '"$1"/pipeline synth --rows "$2" | tee "$3" | "$1"/respell arrays >"$3".arrays'
        rig.call("bash", "-o", "pipefail", "-c", script, "-", HERE, LOG_ROWS, log)
    return log


def settings_of(rig: Rig, job: Job) -> list[str]:
    usual = ["train.precision=bf16", "job.threads=auto"]
    if job.is_text:
        usual += ["data.dev=", "train.epochs=9", "train.average=1", "train.max_steps=300"]
        return [*usual, "train.log_every=50", *job.settings]
    return [*usual, f"data.train={write_log(rig)}", "model.bucket_numbers=false", *job.settings]


def busy_share(samples: Sequence[str]) -> float | None:
    """The median of nvidia-smi's samples from when the GPU was at work."""
    busy = [int(sample) for sample in samples if sample.isdigit() and int(sample)]
    return statistics.median(busy) / 100 if busy else None


def time_pipeline(rig: Rig, job: Job) -> tuple[Result, Path]:
    """A text job's rate is the median over its log lines, so it leaves out the first captures."""
    settings = settings_of(rig, job)
    query = ["--query-gpu=utilization.gpu", "--format=csv,noheader,nounits", "--id=0", "-lms=50"]
    with subprocess.Popen(["nvidia-smi", *query], stdout=subprocess.PIPE, text=True) as watcher:
        start = time.monotonic()
        try:
            output = for_texts(rig, job.config).train("cuda", *settings)
        finally:
            seconds = time.monotonic() - start
            watcher.terminate()
        samples = watcher.communicate()[0].split()
    summary = summary_of(output)
    rate = summary["examples_per_second"]
    if job.is_text:
        lines = (output / "metrics.jsonl").read_text().splitlines()
        rate = statistics.median(json.loads(line)["tokens_per_second"] for line in lines)
    result = {
        "rate": round(rate),
        "unit": "tokens/s" if job.is_text else "rows/s",
        "process_seconds": round(seconds, 1),
        "gpu_busy": busy_share(samples),
    }
    return result | {name: summary[name] for name in ("gpu", "time", "stages")}, output


def time_kernels(rig: Rig, job: Job) -> Result:
    """Microseconds in each step, from the slowest kernel down."""
    settings = *settings_of(rig, job), "job.cuda_timing=true", "train.max_steps=30"
    output = for_texts(rig, job.config).train("cuda", *settings)
    summary = summary_of(output)
    shutil.rmtree(output)
    kernels = summary["gpu"]["kernels"]
    times = {name: round(kernels[name]["seconds"] / summary["steps"] * 1e6, 1) for name in kernels}
    return {"microseconds": dict(sorted(times.items(), key=lambda item: -item[1])), "passed": True}


def peer_command(rig: Rig, job: Job, output: Path) -> list[object]:
    """A text's peer gets our windows and our model's shape."""
    if not job.is_text:
        return [HERE / "torch_peer.py", f"{write_log(rig)}.arrays", "--seconds=2"]
    windows, config = output / "windows.jsonl", rig.config.with_name(job.config)
    windows.write_text(rig.run("inspect", "-c", config, *settings_of(rig, job), "-n", 30_000))
    return [HERE / "text_peer.py", windows, output / "model", "--grouped", "--steps=25"]


class Benchmark:
    """One job's measurements. Each is a check of its own, so a run that is cut short keeps the
    earlier ones."""

    def __init__(self, rig: Rig, job: Job) -> None:
        self.rig, self.job = rig, job
        self.rates: list[float] = []
        self.peer_rates: dict[str, float] = {}
        self.peer: list[object] = []

    def ours(self) -> Result:
        result, output = time_pipeline(self.rig, self.job)
        self.rates.append(result["rate"])
        if self.job.peer_flags is None:
            result["of_mlperf"] = round(result["rate"] / MLPERF_ROWS_PER_SECOND, 2)
        elif not self.peer:
            self.peer = [*peer_command(self.rig, self.job, output), *self.job.peer_flags]
            return result | {"passed": True}
        shutil.rmtree(output)
        return result | {"passed": True}

    def against(self, mode: str) -> Result:
        """Our job runs again after the peer. The ratio is that of our median run to the fastest of
        the peer's modes so far."""
        if not self.peer:
            raise RuntimeError("our own job has not run")
        printed = self.rig.call(sys.executable, *self.peer, "--device=cuda", *PEER_MODES[mode])
        rates: dict[str, Any] = json.loads(printed.splitlines()[-1])
        self.peer_rates[mode] = round(
            rates["tokens_per_second" if self.job.is_text else "rows_per_second"]
        )
        self.ours()
        ratio = statistics.median(self.rates) / max(self.peer_rates.values())
        return {
            "pipeline": list(self.rates),
            "torch": dict(self.peer_rates),
            "ratio": round(ratio, 2),
            "target": self.job.target,
            "passed": True,
        }


def benchmarks(rig: Rig, jobs: dict[str, Job]) -> dict[str, Callable[[], Result]]:
    """In the order of their value for the time that they take. Compiling PyTorch takes longest."""
    each = {name: Benchmark(rig, job) for name, job in jobs.items()}
    checks: dict[str, Callable[[], Result]] = {f"speed of {name}": each[name].ours for name in each}
    checks |= {f"kernels of {name}": partial(time_kernels, rig, jobs[name]) for name in jobs}
    for mode in PEER_MODES:
        for name in (name for name in jobs if jobs[name].peer_flags is not None):
            checks[f"{name} against {mode} pytorch"] = partial(each[name].against, mode)
    return checks
