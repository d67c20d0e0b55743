"""Once its buffers have grown, a job allocates nothing for a step."""

import re

import pytest
from program import BUILD, job, run, summary
from texts import text_job

LIBRARY = BUILD / "faults.so"
pytestmark = pytest.mark.skipif(not LIBRARY.exists(), reason="this build is sanitized")

CLICKS = ["data.train=synth:100000,ids=500", "train.batch_size=8"]
TEXTS = ["data.train=synth:7000", "train.batch_size=2", "model.layers=1"]
JOBS = {
    "linear": (job(*CLICKS, "model.type=linear"), 4000),
    "evicting": (job(*CLICKS, "table.evict_after=20", "table.admit_after=2"), 4000),
    "features": (job(*CLICKS, "features.r=rate(C1)", "features.h=history(C2, C6, 3)"), 4000),
    "classify": (text_job("classify", *TEXTS), 1500),
    "translate": (text_job("translate", *TEXTS), 1500),
}

# The metrics and the report are brought up to date by the clock.
PER_SECOND = 100


def allocations(arguments, steps):
    counting = {"LD_PRELOAD": str(LIBRARY), "FAULT": "count:0"}
    log = run(*arguments, "--fresh", f"train.max_steps={steps}", "train.log_every=1h", env=counting)
    return int(re.search(r"\((\d+) allocations\)", log.stderr)[1]), summary()["seconds"]


@pytest.mark.parametrize(("arguments", "steps"), JOBS.values(), ids=JOBS)
def test_twice_the_steps_make_almost_no_more_allocations(arguments, steps):
    short, _ = allocations(arguments, steps)
    long, seconds = allocations(arguments, 2 * steps)
    assert summary()["steps"] == 2 * steps
    assert long - short < steps / 4 + PER_SECOND * seconds
