"""The reference workload: a long click log, grown from a sample of Criteo's real one.

The log repeats the sample. An id that occurs only once in its column is replaced by a new id in
every repetition, so the number of distinct ids keeps growing, as it does in a real log. The labels
repeat, so the log measures speed and says nothing about quality.

    python -m tools.bench.click_log SAMPLE.tsv.gz ROWS OUTPUT.tsv|OUTPUT.vw
"""

import gzip
import math
import sys
from collections import Counter
from pathlib import Path

FIRST_ID = 14  # the label and 13 counts come before the ids
NEW_ID = "%08x"  # marks a cell that each repetition fills in
GOLDEN_RATIO = 0x9E3779B1  # its multiples are spread evenly over 32 bits

Row = list[str]


def tsv_line(row: Row) -> str:
    return "\t".join(row) + "\n"


def vw_line(row: Row) -> str:
    """Vowpal Wabbit gets the counts' logarithms ready made. A letter tells an id's column."""
    label = "1" if row[0] == "1" else "-1"
    counts = " ".join(
        f"i{column}:{math.log1p(max(float(count), 0)):.3g}"
        for column, count in enumerate(row[1:FIRST_ID], 1)
        if count
    )
    ids = " ".join(chr(ord("a") + column) + id for column, id in enumerate(row[FIRST_ID:]) if id)
    return f"{label} |i {counts} |c {ids}\n"


def mark_single_ids(rows: list[Row]) -> list[list[int]]:
    """Replaces each id that occurs once in its column by NEW_ID. Returns those ids, by row."""
    singles: list[list[int]] = [[] for _ in rows]
    for column in range(FIRST_ID, len(rows[0])):
        counts = Counter(row[column] for row in rows)
        for row, found in zip(rows, singles, strict=True):
            if row[column] and counts[row[column]] == 1:
                found.append(int(row[column], 16))
                row[column] = NEW_ID
    return singles


def write(sample: Path, count: int, output: Path) -> None:
    """Writes `count` rows, in Vowpal Wabbit's format if the output ends in .vw, else as TSV."""
    rows = [line.split("\t") for line in gzip.decompress(sample.read_bytes()).decode().splitlines()]
    singles = mark_single_ids(rows)
    templates = list(map(vw_line if output.suffix == ".vw" else tsv_line, rows))
    with output.open("w") as file:
        for repetition, first in enumerate(range(0, count, len(rows))):
            mask, left = repetition * GOLDEN_RATIO % 2**32, count - first
            new_ids = tuple(id ^ mask for ids in singles[:left] for id in ids)
            file.write("".join(templates[:left]) % new_ids)


if __name__ == "__main__":
    write(Path(sys.argv[1]), int(sys.argv[2]), Path(sys.argv[3]))
