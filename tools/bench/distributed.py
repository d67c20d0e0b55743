"""Many processes: what a second rank gains, what a step sends, and PaddlePaddle's own job."""

import json
import os
import random
import shutil
import socket
import subprocess
import sys
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from tools.bench.harness import (
    OUTPUT,
    PIPELINE,
    WORK,
    alternate,
    compare,
    job,
    report,
    run,
    summary,
    synthetic_log,
)

WIDE = "model.embedding_dim=16", "model.hidden=400,400,400"
MPIRUN = "mpirun", "--allow-run-as-root", "--oversubscribe"


def ranks_rate(count: int, *settings: str) -> float:
    """Each rank is pinned to a core, if there are enough."""
    shutil.rmtree(OUTPUT, ignore_errors=True)
    cores = os.sched_getaffinity(0)
    ranks = *MPIRUN, "--bind-to", "core" if count <= len(cores) else "none", "-n", count
    launcher = ranks if count > 1 else ("taskset", "-c", min(cores))
    run(*launcher, *job("job.threads=1", *settings))
    return float(summary()["examples_per_second"])


def unconnected_rate(*settings: str) -> float:
    """What two ranks could reach without any exchange: two separate jobs run at once, each on half
    of the batch, and the slower one sets the pace."""
    folders = [WORK / f"alone{number}" for number in range(2)]
    with ExitStack() as stack:
        for core, folder in zip(sorted(os.sched_getaffinity(0)), folders, strict=False):
            command = [a for a in job("job.threads=1", *settings) if a != f"job.output={OUTPUT}"]
            command = ["taskset", "-c", str(core), *command, f"job.output={folder}", "--fresh"]
            stack.enter_context(subprocess.Popen(command, stderr=subprocess.DEVNULL))
    summaries = (json.loads((folder / "summary.json").read_text()) for folder in folders)
    return 2 * min(float(each["examples_per_second"]) for each in summaries)


def ranks() -> None:
    rows = 500_000
    settings = f"data.train={synthetic_log(rows=rows)}", *WIDE
    halves = "train.batch_size=1024", f"train.max_steps={rows // 2048}"
    two, one, unconnected = alternate(
        *(partial(ranks_rate, count, *settings, "train.batch_size=2048") for count in (2, 1)),
        partial(unconnected_rate, *settings, *halves),
    )
    compare("2 ranks, 400,400,400, batch 2,048", two, "one rank", one)
    compare("2 unconnected jobs, batch 1,024", unconnected, "one rank", one)


def traffic() -> None:
    """What the first trainer sends, with 1,024 rows to each trainer."""
    for name, shape in ("128,64", ()), ("400,400,400", WIDE):
        for count, backend in (2, "mpi"), (4, "mpi"), (4, "ps"):
            trainers = count // 2 if backend == "ps" else count
            batch = f"train.batch_size={1024 * trainers}", "train.max_steps=20"
            ranks_rate(count, "data.train=synth:1M", *shape, *batch, f"dist.backend={backend}")
            sent = summary()["dist"]["bytes_sent_per_step"]
            report(f"{name}, {count} ranks, {backend}", f"{sent / 1e6:.2f} MB a step")


def avazu(rows: int) -> Path:
    """In the layout of Paddle's example: seven of 61 deep ids, and five of ten million wide."""
    chance, path = random.Random(1), WORK / "avazu.txt"
    with path.open("w") as file:
        for _ in range(rows):
            deep = (str(chance.randrange(61)) for _ in range(7))
            wide = (f"{int(1e7 ** chance.random())}:1" for _ in range(5))
            print(" ".join(deep), " ".join(wide), int(chance.random() < 0.2), sep="\t", file=file)
    return path.resolve()


def paddle_seconds(path: Path) -> float:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        endpoint = f"127.0.0.1:{probe.getsockname()[1]}"
    script = Path(__file__).with_name("paddle_peer.py")
    peer = [os.environ.get("PADDLE", sys.executable), str(script), str(path), endpoint]
    in_role = ["env", "-C", str(WORK)]
    quiet = subprocess.DEVNULL
    with subprocess.Popen(
        [*in_role, "TRAINING_ROLE=PSERVER", *peer], stdout=quiet, stderr=quiet
    ) as server:
        try:
            return float(run(*in_role, "TRAINING_ROLE=TRAINER", *peer).stdout.split()[-1])
        finally:
            server.kill()


def paddle() -> None:
    """Each side has one server and one trainer. We time our whole job, and only Paddle's epochs."""
    rows = 25_000
    path, trained = avazu(rows), rows * 2 * 10
    settings = f"job.output={OUTPUT}", "job.device=cpu", "dist.mode=half_async", "--fresh"
    command = "env", f"AVAZU={path}", PIPELINE, "-c", "conf/paddle/ctr.conf", *settings
    ours, theirs = alternate(
        lambda: trained / run(*command).seconds, lambda: trained / paddle_seconds(path)
    )
    compare("conf/paddle/ctr.conf on a server", ours, "PaddlePaddle", theirs)
