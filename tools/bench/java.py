"""The Java binding against `predict`, on every core. Loading the model is not timed."""

import math
import statistics

from tools.bench.harness import (
    BUILD,
    OUTPUT,
    PIPELINE,
    compare,
    options,
    report,
    run,
    synthetic_log,
    train,
)

ROWS = 500_000

# The first pass touches all of a small young generation. The timed pass then takes no page faults,
# as in a service that has been running for a while. G1 would keep marking the input's objects.
JAVA = "java", "-Xms4g", "-Xmx4g", "-Xmn64m", "-XX:+UseParallelGC"


def predict(format: str) -> tuple[float, float]:
    """The seconds and the CPU seconds."""
    whole, loading = (
        run(PIPELINE, "predict", OUTPUT, source, keep_stdout=False)
        for source in (synthetic_log(format, ROWS), "synth:1")
    )
    return whole.seconds - loading.seconds, whole.cpu_seconds - loading.cpu_seconds


def score(form: str, rows: int, expected_sum: float) -> tuple[float, float]:
    program = *JAVA, "-cp", f"{BUILD}/java/*", "tools/bench/JavaScoring.java"
    printed = run(*program, OUTPUT, synthetic_log(rows=ROWS), form, rows).stdout
    seconds, cpu_seconds, total = map(float, printed.split())
    if not math.isclose(total, expected_sum, rel_tol=1e-8):
        raise RuntimeError(f"Java's scores add up to {total}, and predict's to {expected_sum}")
    return seconds, cpu_seconds


def scoring() -> None:
    run("make", "java", f"BUILD={BUILD}")
    train(f"data.train={synthetic_log(rows=ROWS)}")
    printed = run(PIPELINE, "predict", OUTPUT, synthetic_log(rows=ROWS)).stdout
    expected_sum = math.fsum(map(float, printed.split()))
    for form, rows, format in ("text", 1000, "tsv"), ("text", 100, "tsv"), ("maps", 100, "jsonl"):
        rounds = [
            (*score(form, rows, expected_sum), *predict(format)) for _ in range(options.rounds)
        ]
        ours, our_cpu, theirs, their_cpu = map(statistics.median, zip(*rounds, strict=True))
        what = f"Java, {rows} rows a call, as {form}"
        compare(what, ROWS / ours, f"predict on {format}", ROWS / theirs)
        report("", f"by CPU time, {their_cpu / our_cpu:.2f}x")
