"""Click models on a synthetic log: the ranking networks, memory, GEMMs and serial work."""

import statistics
import sys
from functools import partial

from tools.bench.harness import (
    BUILD,
    ROWS,
    alternate,
    compare,
    gemm_share,
    job,
    of_peak,
    options,
    report,
    rows_per_second,
    run,
    summary,
    synthetic_log,
    train,
)


def ranking() -> None:
    """The peers update all their embeddings at each step, so they get a log with few ids."""
    text, arrays = (synthetic_log(format, ROWS // 8, ids=1000) for format in ("tsv", "arrays"))
    libraries = "DeepCTR-Torch", "FuxiCTR"

    def peer(library: str, model: str) -> float:
        done = run(sys.executable, "tools/bench/ranking_peer.py", library, model, arrays)
        return float(done.stdout.split()[-1])

    for model in "deepfm", "dcn2":
        ours, *theirs = alternate(
            partial(rows_per_second, f"data.train={text}", f"model.type={model}"),
            *(partial(peer, library, model) for library in libraries),
        )
        for library, speed in zip(libraries, theirs, strict=True):
            compare(f"{model}, dim 8, 128,64", ours, library, speed, limit=gemm_share(ours))


def memory() -> None:
    """The bound is 100 MB plus 1.5 times the table's keys, weights and AdaGrad state."""
    for model, weights, epochs in ("linear", 1, 1), ("linear", 1, 10), ("wide_deep", 9, 1):
        peak = train(
            f"data.train={synthetic_log()}", f"model.type={model}", f"train.epochs={epochs}"
        ).peak_bytes
        ids, rows = summary()["ids"], summary()["examples"]
        bound = 100e6 + 1.5 * ids * (8 + 2 * 4 * weights)
        report(
            f"{model}, {rows:,} rows",
            f"{peak / 1e6:.0f} MB of {bound / 1e6:.0f} allowed for {ids:,} ids",
        )


def gemms() -> None:
    for shape in (256, 221, 128), (256, 128, 64), (256, 400, 400), (256, 1000, 1000):
        ours, theirs, sparse = map(float, run(BUILD / "bench/gemm", *shape).stdout.split())
        what, share = "GEMMs, {1} to {2}".format(*shape), of_peak(ours * 1e9, threads=1)
        compare(what, ours, "OpenBLAS", theirs, "GFLOP/s", share)
        compare(f"{what}, between ReLUs", sparse, "OpenBLAS", theirs, "GFLOP/s")


def ordered_shares(command: list[str]) -> dict[str, float]:
    """Each ordered stage's share of a job's CPU time, with the resolve stage's lanes added up."""
    run(*command, "job.threads=2", "--fresh")
    stages = summary()["stages"]
    total = sum(stage["cpu_seconds"] for stage in stages.values())
    shares = {"resolve": 0.0}
    for name, stage in stages.items():
        if stage["ordered"]:
            kind = name.split()[0]
            shares[kind] = shares.get(kind, 0) + stage["cpu_seconds"] / total
    return shares


def serial() -> None:
    """The most that more cores could gain over one, given the CPU time of the ordered stages. The
    jobs are long, so that the page faults at their start count for little."""
    text = "data.dev=", "model.width=384", "model.heads=12", "model.layers=2", "train.average=1"
    jobs = {
        f"{model}, batch {batch:,}": job(
            f"data.train={synthetic_log()}", f"model.type={model}", f"train.batch_size={batch}"
        )
        for model in ("linear", "wide_deep")
        for batch in (256, 4096)
    }
    for task in "classify", "wmt":
        jobs[f"{task}.conf, width 384"] = job(
            *text, "train.max_steps=200", config=f"conf/{task}.conf"
        )

    for what, command in jobs.items():
        rounds = [ordered_shares(command) for _ in range(options.rounds)]
        shares = {name: statistics.median(each[name] for each in rounds) for name in rounds[0]}
        resolve = shares.pop("resolve")
        busiest = max(shares, key=shares.__getitem__)
        # A job has a lane for every two cores, and at most one for every 32 examples of a batch.
        most_lanes = 8 if "batch 256" in what else 16
        gains = [
            f"{1 / max(1 / cores, shares[busiest], resolve / min(cores // 2, most_lanes)):.0f}×"
            for cores in (16, 64)
        ]
        costs = f"{busiest} {shares[busiest]:.1%}, resolve {resolve:.1%}"
        report(what, f"{costs}; at most {gains[0]} on 16 cores and {gains[1]} on 64")
