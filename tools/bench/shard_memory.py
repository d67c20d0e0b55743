"""Checks that ranks share the files and the memory of a large table, and exits with 1 if not.

    python3 -m tools.bench.shard_memory 4G

It needs about five times that much room in TMPDIR, and deletes what it writes."""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

PIPELINE = Path(os.environ.get("PIPELINE", "build/pipeline")).resolve()
FIELDS, WIDTH, BATCH = 32, 32, 1024
ROW_BYTES = 8 + 2 * 4 * (WIDTH + 1)  # a key, the weights and AdaGrad's sums
LARGEST_FILE, LARGEST_PEAK, LARGEST_DIFFERENCE = 0.30, 0.35, 1e-4
CONFIG = f"""[job]
device = cpu
threads = 1
[data]
train = log.csv
[fields]
click = label
C1..C{FIELDS} = category
[model]
type = fm
embedding_dim = {WIDTH}
[train]
optimizer = adagrad
batch_size = {BATCH}
epochs = 2
keep_last = 1
"""


@dataclass
class Result:
    """Peaks are those of the largest process, in bytes."""

    checkpoint_bytes: int
    largest_file_bytes: int
    training_peaks: tuple[int, int]  # of one process, and of four ranks
    resuming_peaks: tuple[int, int]
    version_1_peak: int  # of four ranks that resume the checkpoint of one process
    three_ranks_peak: int
    difference: float  # the largest between the scores of one process and of the ranks


def record(number: int) -> str:
    """Each of its ids is in no other record."""
    return f"{number % 2}{f',{number}' * FIELDS}\n"


def train(folder: Path, output: str, ranks: int, steps: int, *settings: str) -> int:
    """Returns the peak. The first trainer waits for the others, so wait4 covers them all."""
    command = [str(PIPELINE), "-c", "job.conf", f"job.output={output}", *settings]
    command += [f"dist.trainers={ranks}", f"train.max_steps={steps}"]
    started = time.monotonic()
    with (folder / "log.txt").open("w+") as log:
        process = subprocess.Popen(command, cwd=folder, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise RuntimeError((folder / "log.txt").read_text())
    print(
        f"{output}: {ranks} processes to step {steps} in {time.monotonic() - started:.1f} s,"
        f" at most {usage.ru_maxrss >> 10} MB each",
        file=sys.stderr,
    )
    return usage.ru_maxrss << 10


def scores(folder: Path, output: str, records: int) -> list[float]:
    summary = json.loads((folder / output / "summary.json").read_text())
    if summary["ids"] != records * FIELDS:
        raise RuntimeError(f"{output} has {summary['ids']} ids, and not {records * FIELDS}")
    rows = "".join(record(number) for number in range(0, records, records // 1000 | 1))
    command = [str(PIPELINE), "predict", f"{output}/model", "job.device=cpu"]
    done = subprocess.run(
        command, cwd=folder, input=rows, capture_output=True, text=True, check=True
    )
    return [float(score) for score in done.stdout.split()]


def measure(folder: Path, size: int) -> Result:
    """The first epoch fills the table, which is then saved while training goes on."""
    epoch = max(-(-size // (ROW_BYTES * FIELDS * BATCH)), 4)
    records, saving = epoch * BATCH, f"train.save_every={epoch}"
    (folder / "job.conf").write_text(CONFIG)
    with (folder / "log.csv").open("w") as log:
        log.writelines(map(record, range(records)))

    alone = train(folder, "one", 1, epoch + 1, saving)
    alone_resuming = train(folder, "one", 1, epoch + 3)
    expected = scores(folder, "one", records)
    version_1 = train(folder, "one", 4, epoch + 3)
    shutil.rmtree(folder / "one")

    together = train(folder, "ranks", 4, epoch + 1, saving)
    sizes = [path.stat().st_size for path in (folder / "ranks").glob("checkpoints/step_*/*")]
    together_resuming = train(folder, "ranks", 4, epoch + 2)
    three = train(folder, "ranks", 3, epoch + 3)
    found = scores(folder, "ranks", records)
    difference = max(abs(one - other) for one, other in zip(expected, found, strict=True))
    peaks = (alone, together), (alone_resuming, together_resuming)
    return Result(sum(sizes), max(sizes), *peaks, version_1, three, difference)


def parse_size(text: str) -> int:
    return int(float(text[:-1]) * 1024 ** ("KMG".index(text[-1].upper()) + 1))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("size", type=parse_size, help="of the table, such as 500M or 4G")
    size = parser.parse_args().size
    with tempfile.TemporaryDirectory() as folder:
        result = measure(Path(folder), size)
    shares = [
        ("largest file", result.largest_file_bytes, result.checkpoint_bytes, LARGEST_FILE),
        (
            "4 ranks, training and saving",
            result.training_peaks[1],
            result.training_peaks[0],
            LARGEST_PEAK,
        ),
        (
            "4 ranks, resuming and saving",
            result.resuming_peaks[1],
            result.resuming_peaks[0],
            LARGEST_PEAK,
        ),
        ("4 ranks, from version 1", result.version_1_peak, result.resuming_peaks[0], LARGEST_PEAK),
        (
            "3 ranks, from 4",
            result.three_ranks_peak,
            result.resuming_peaks[0],
            LARGEST_PEAK * 4 / 3,
        ),
    ]
    passed = result.difference <= LARGEST_DIFFERENCE
    for name, part, whole, limit in shares:
        print(f"{name}: {part >> 20} of {whole >> 20} MB, {part / whole:.1%} (limit {limit:.0%})")
        passed &= part / whole <= limit
    print(f"scores differ from one process's by {result.difference:.1e}")
    print("passed" if passed else "failed")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
