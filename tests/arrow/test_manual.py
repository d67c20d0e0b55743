"""Runs the manual's shell commands that need the plugin, with only their addresses changed."""

import os
import re
import subprocess
from pathlib import Path

import pyarrow.parquet
from columnar_files import criteo_table, write_table
from program import CTR, PATIENCE, PIPELINE, ROOT, clicks, write


def run_block(page, changes):
    (script,) = re.findall(r"```sh\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    for old, new in changes.items():
        assert old in script
        script = script.replace(old, new)
    env = os.environ | {"PATH": f"{PIPELINE.parent}:{os.environ['PATH']}"}
    subprocess.run(["bash", "-ex", "-c", script], env=env, check=True, timeout=PATIENCE)


def test_the_page_on_columnar_files():
    for day in "2025-12-31", "2026-01-01":
        write_table(f"clicks/day={day}/part", criteo_table(clicks(200)))
    write_table("new.parquet", criteo_table(clicks(30)))
    run_block("columnar.md", {"make arrow": ":"})
    assert len(pyarrow.parquet.read_table("scores.parquet")) == 30


def test_the_page_on_object_stores(bucket):
    """test_s3.py has `serve`, which does not end."""
    table = write_table("t", criteo_table(clicks(200)))
    bucket.put("logs/clicks/day=2026-01-01/part", table)
    bucket.put("logs/new.parquet", table)
    write("job.conf", re.sub(r"(?m)^test = .*", "", Path(CTR).read_text()))
    run_block("object-stores.md", {"s3://": f"{bucket.url}/", "pipeline serve": ":"})
    assert bucket.names("scores") == ["new.parquet"]
