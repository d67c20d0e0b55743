"""How CPU time and peak memory grow when one measure of a job grows tenfold."""

import shutil
from collections.abc import Callable, Iterable
from pathlib import Path

from tools.bench.harness import OUTPUT, WORK, job, report, run, synthetic_log

FOLDER = WORK / "scaling"
FIELDS = "[fields]\nclick = label\ntags = categories\n"

# A cost may grow twice as much as the job, which allows for caches and noise. A quadratic cost
# would grow about 100 times.
MOST_GROWTH = 20

# The commands of one job, which are run in turn.
Commands = list[list[str]]


def write(name: str, pieces: Iterable[str]) -> Path:
    """Writes piece by piece, because a child's peak memory counts this process's."""
    path = FOLDER / name
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w") as file:
        file.writelines(pieces)
    return path


def command(fields: str, *settings: str) -> list[str]:
    """The job gets one compute thread, so that no CPU time goes to spinning."""
    config = write("job.conf", [fields])
    return job("job.threads=1", "model.hidden=8", *settings, config=str(config))


def rows(count: int) -> Commands:
    return [
        job("job.threads=1", "model.hidden=8", f"data.train={synthetic_log(rows=count, ids=1000)}")
    ]


def ids(count: int) -> Commands:
    """Each id occurs once, and a row has ten."""
    tags = (" ".join(map(str, range(at, at + 10))) for at in range(0, count, 10))
    data = write("ids.tsv", (f"{at % 2}\t{row}\n" for at, row in enumerate(tags)))
    return [command(FIELDS, f"data.train={data}")]


def fields(count: int) -> Commands:
    """Fifty rows of CSV and fifty of JSON. The names differ only in their middles."""
    names = ["click", *(f"feature_{at}_category" for at in range(count))]
    listed = "[fields]\nclick = label\n" + "".join(f"{name} = category\n" for name in names[1:])
    csv = (",".join([str(at % 2)] * len(names)) + "\n" for at in range(50))
    write("wide/a.csv", [",".join(names) + "\n", *csv])
    members = (",".join(f'"{name}":{at % 2}' for name in names) for at in range(50))
    write("wide/b.jsonl", (f"{{{row}}}\n" for row in members))
    return [command(listed, f"data.train={FOLDER}/wide")]


def files(count: int) -> Commands:
    """Each file is listed by name. The job stops and resumes in a shuffle window that spans all."""
    paths = (write(f"days/{at}", [f"{at % 2}\t{at % 100}\n"]) for at in range(count))
    listed = "[data]\n" + "".join(f"train = {path}\n" for path in paths)
    whole = command(FIELDS + listed, "train.shuffle=true")
    return [[*whole, "train.max_steps=1"], whole]


def line(size: int) -> Commands:
    """Two lines of this size, read through a pipe."""
    words = "tag1 tag2 " * 100
    pieces = ["1\t", *[words] * (size // len(words)), "\n"]
    return [command(FIELDS, f"data.train=pipe:cat {write('lines.tsv', pieces * 2)}")]


def cost_once(commands: Commands) -> tuple[float, float]:
    shutil.rmtree(OUTPUT, ignore_errors=True)
    runs = [run(*words) for words in commands]
    return sum(each.cpu_seconds for each in runs), max(each.peak_bytes for each in runs) / 1e6


def cost(commands: Commands) -> tuple[float, float]:
    """CPU seconds and megabytes of the median run of three."""
    return sorted(cost_once(commands) for _ in range(3))[1]


def growth() -> None:
    cases: list[tuple[str, Callable[[int], Commands], int]] = [
        ("rows", rows, 100_000),
        ("ids", ids, 500_000),
        ("fields", fields, 1_600),
        ("files", files, 2_000),
        ("bytes to a line", line, 1_500_000),
    ]
    for name, prepare, size in cases:
        (seconds, peak), (more_seconds, more_peak) = (cost(prepare(n)) for n in (size, 10 * size))
        shutil.rmtree(FOLDER, ignore_errors=True)
        report(
            f"{size:,} {name}, then 10x",
            f"CPU {seconds:.2f} s to {more_seconds:.2f} s ({more_seconds / seconds:.1f}x), "
            f"memory {peak:.0f} MB to {more_peak:.0f} MB ({more_peak / peak:.1f}x)",
        )
        if max(more_seconds / seconds, more_peak / peak) > MOST_GROWTH:
            raise SystemExit(f"the cost grows faster than the {name}")
