"""The host's side of a GPU job. The real plugin's host code runs on the emulator, which is told to
run no kernel, so the figures leave out the device's work and the CUDA driver's own calls."""

import os
import shutil
import statistics
from collections import defaultdict

from tools.bench import texts
from tools.bench.harness import OUTPUT, PIPELINE, options, report, run, summary, synthetic_log

EMULATOR = "build/cuda-emulator.so"


def stage_rates(config: str, unit: str, settings: list[str]) -> dict[str, float]:
    """Units for each second of a stage's CPU time. `resolve` is all its lanes. `all` is the stages
    together, without the job's start and its last save."""
    shutil.rmtree(OUTPUT, ignore_errors=True)
    on_gpu = "job.device=cuda", f"job.device_plugin={EMULATOR}", "train.precision=bf16"
    run(PIPELINE, "-c", config, f"job.output={OUTPUT}", "job.threads=1", *on_gpu, *settings)
    result = summary()
    seconds: dict[str, float] = defaultdict(float)
    for name, stage in result["stages"].items():
        if name != "other":
            seconds[name.split()[0]] += stage["cpu_seconds"]
    seconds["all"] = sum(seconds.values())
    return {name: result[unit] / spent for name, spent in seconds.items()}


def measure(what: str, config: str, unit: str, settings: list[str]) -> None:
    rounds = [stage_rates(config, unit, settings) for _ in range(options.rounds)]
    rates = {name: statistics.median(each[name] for each in rounds) for name in rounds[0]}
    listed = ", ".join(f"{name} {rate / 1e6:.3g}" for name, rate in rates.items())
    report(what, f" million {unit}/s: {listed}")


def host_stages() -> None:
    os.environ["EMULATOR_IDLE"] = "1"
    clicks = [f"data.train={synthetic_log()}", "data.test=", "model.bucket_numbers=false"]
    large = [*clicks, "model.embedding_dim=16", "model.hidden=400,400,400", "train.batch_size=4096"]
    measure("wide_deep 128,64, batch 256", "conf/ctr.conf", "examples", clicks)
    measure("wide_deep 400,400,400, batch 4,096", "conf/ctr.conf", "examples", large)
    measure(
        "the same, table on the host", "conf/ctr.conf", "examples", [*large, "table.placement=host"]
    )
    if not texts.has_data():
        return
    short = ["data.dev=", "train.average=1", "train.epochs=2"]
    base = [
        f"model.tokenizer={texts.UNCASED}",
        "model.layers=12",
        "model.width=768",
        "model.heads=12",
    ]
    measure(
        "BERT-base on SQuAD",
        "conf/mrc.conf",
        "tokens",
        [texts.SQUAD, *base, *short, "train.batch_size=32"],
    )
    measure("wmt.conf on Multi30k", "conf/wmt.conf", "tokens", [*texts.MULTI30K, *short])
