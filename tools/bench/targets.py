"""The speed targets: one row for each job, with its rate, its ratio to the peer and its target.

The click jobs train on the reference log (click_log.py) at batch 256. Our time is that of the whole
process, from raw text to the saved model. The text jobs are timed by their steps (texts.py).
"""

import json
import statistics
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from tools.bench import texts
from tools.bench.harness import (
    DATA,
    PIPELINE,
    REFERENCE_ROWS,
    WORK,
    alternate,
    options,
    reference_log,
    rows_per_second,
    run,
    summary,
    train,
)

# Vowpal Wabbit's own C++ driver, with room for the ids. It saves no model.
VOWPAL_WABBIT = """
import sys, time, vowpalwabbit
start = time.perf_counter()
flags = ["-d", sys.argv[1], "--loss_function", "logistic", "-b", "24", "--quiet"]
vowpalwabbit.Workspace(arg_list=flags).finish()
print(time.perf_counter() - start)
"""


@dataclass
class Result:
    ours: str
    peer: str
    value: float | None  # what the target is compared with


@dataclass
class Target:
    job: str
    measure: Callable[[], Result]
    must_reach: float
    aim: float
    is_share: bool = False  # a share must stay under its target; a ratio must reach it


def ratio(ours: float, peers: dict[str, float], unit: str = "rows/s") -> Result:
    """The ratio is to the fastest peer."""
    listed = ", ".join(f"{name} {rate:,.0f}" for name, rate in peers.items())
    return Result(f"{ours:,.0f} {unit}", listed, ours / max(peers.values()))


def linear_from_text() -> float:
    return rows_per_second(f"data.train={reference_log()}", "model.type=linear")


def vowpal_wabbit() -> float:
    """Python's start is not timed."""
    seconds = run(sys.executable, "-c", VOWPAL_WABBIT, reference_log("vw")).stdout
    return REFERENCE_ROWS / float(seconds)


def linear() -> Result:
    ours, theirs = alternate(linear_from_text, vowpal_wabbit)
    return ratio(ours, {"Vowpal Wabbit": theirs})


def wide_deep(dim: int, hidden: str) -> Result:
    def peer(tables: str) -> float:
        script = "tools/bench/torch_peer.py", reference_log("arrays")
        flags = f"--dim={dim}", f"--hidden={hidden}", f"--tables={tables}", "--rows=500000"
        return float(json.loads(run(sys.executable, *script, *flags).stdout)["rows_per_second"])

    shape = f"model.embedding_dim={dim}", f"model.hidden={hidden}"
    ours, pytorch, fbgemm = alternate(
        partial(rows_per_second, f"data.train={reference_log()}", *shape),
        partial(peer, "pytorch"),
        partial(peer, "fbgemm"),
    )
    return ratio(ours, {"PyTorch": pytorch, "FBGEMM": fbgemm})


def text_job(job: texts.TextJob, peer: str) -> Result:
    ours, theirs = texts.measure(job, [["--grouped"]])
    return ratio(ours.tokens_per_second, {peer: theirs.tokens_per_second}, "tokens/s")


def recordio() -> Result:
    converted = WORK / "reference.recordio"
    source = f"data.train={reference_log()}"
    run(PIPELINE, "convert", "-c", "conf/ctr.conf", source, converted)
    run("sync", converted)
    from_recordio = partial(rows_per_second, f"data.train={converted}", "model.type=linear")
    ours, text = alternate(from_recordio, linear_from_text)
    converted.unlink()
    return ratio(ours, {"from text": text})


def ordered_share() -> Result:
    """An ordered stage runs on one thread at a time, so its share limits the gain from cores."""
    shares: dict[str, list[float]] = {}
    for _ in range(options.rounds):
        process = train(f"data.train={reference_log()}", "model.type=linear")
        for name, stage in summary().get("stages", {}).items():
            if stage["ordered"]:
                shares.setdefault(name, []).append(stage["cpu_seconds"] / process.cpu_seconds)
    if not shares:
        return Result("-", "", None)
    share, busiest = max((statistics.median(each), name) for name, each in shares.items())
    return Result(f"the stage `{busiest}`", "", share)


TARGETS = {
    "linear": Target("`linear`, batch 256", linear, 8, 12),
    "small": Target("`wide_deep`, dim 8, 128,64", partial(wide_deep, 8, "128,64"), 5.5, 7),
    "large": Target(
        "`wide_deep`, dim 16, 400,400,400", partial(wide_deep, 16, "400,400,400"), 2.3, 2.5
    ),
    "distilbert": Target(
        "DistilBERT on SST-2", partial(text_job, texts.SST2_DISTILBERT, "transformers"), 1.6, 1.8
    ),
    "wmt": Target("`conf/wmt.conf`", partial(text_job, texts.MULTI30K_SMALL, "torch.nn"), 3.5, 4),
    "recordio": Target("`linear` from recordio", recordio, 1.3, 2),
    "ordered": Target(
        "The busiest ordered stage's share of all CPU time, `linear`",
        ordered_share,
        0.30,
        0.15,
        is_share=True,
    ),
}


def table_row(target: Target, result: Result) -> str:
    if target.is_share:
        goals = f"under {target.must_reach:.0%}", f"{target.aim:.0%}"
    else:
        goals = f"{target.must_reach:g}×", f"{target.aim:g}×"
    if result.value is None:
        value = "-"
    elif target.is_share:
        value = f"{result.value:.0%}"
    else:
        value = f"{result.value:.2f}×"
    return "| " + " | ".join([target.job, result.ours, result.peer, value, *goals]) + " |"


def table(*rows: str) -> None:
    if not DATA.is_dir():
        print("  skipped: DATA does not name the data folder")
        return
    print("| job | ours | peer | measured | must reach | aim |\n|---|---|---|---|---|---|")
    for name in rows or options.rows or TARGETS:
        print(table_row(TARGETS[name], TARGETS[name].measure()), flush=True)
