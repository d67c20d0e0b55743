"""Runs the manual's shell commands, with only their addresses changed. Training stops after two
steps and `tune` after two trials, and the pretrained models are tiny ones in a temporary cache."""

import json
import os
import re
import shutil
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest
from launchers import free_endpoints
from program import BUILD, NAMES, PATIENCE, PIPELINE, ROOT, clicks, write
from texts import train_text

BLOCKS = {
    f"{page.stem}-{number}": block
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    for number, block in enumerate(re.findall(r"```sh\n(.*?)```", page.read_text(), re.DOTALL))
    if not re.search(r"^(srun|micromamba|python3 gpu|pip install)", block, re.MULTILINE)
    and ".parquet" not in block  # tests/arrow runs these
    and "Example.java" not in block  # `make test-java` runs it
}

# `make` only says what it would do. `serve` goes to the background, once it answers.
STAND_INS = {
    "pipeline": f"""case $1 in
        -c) exec "{PIPELINE}" "$@" train.max_steps=2 job.threads=1 job.device=cpu data.test= ;;
        tune) exec "{PIPELINE}" "$@" --trials 2 ;;
        serve) "{PIPELINE}" "$@" --listen "$SERVER" & curl "http://$SERVER/healthz" ;;
        *) exec "{PIPELINE}" "$@" ;;
        esac""",
    "curl": f'{shutil.which("curl")} -sf --retry 60 --retry-delay 1 --retry-all-errors "$@"',
    "mpirun": f'rm -rf out; {shutil.which("mpirun")} --allow-run-as-root --oversubscribe "$@"',
    "make": f'{shutil.which("make")} -C "{ROOT}" --question "$1" || (($? == 1))',
    "sudo": '"$@"',
}


def write_data():
    rows = clicks(600)
    write("rows.tsv", rows)
    for name in "clicks.csv", "new.csv":
        write(name, ",".join(NAMES) + "\n" + rows.replace("\t", ","))
    write("train.vw", "1 |user a |item b\n-1 |user c |item d\n" * 20)
    reviews = {"text": "a fine film", "stars": 5}, {"text": "a dull film", "stars": 1}
    write("reviews.jsonl", "".join(json.dumps(review) + "\n" for review in reviews) * 20)
    write("pairs.jsonl", '{"query": "who", "positive": "a cat"}\n{"query": "a", "pos": "b"}\n')
    write("scored.csv", "a cat,a pet,4.5\na cat,a road,0.5\n")
    write("key", os.urandom(32))
    asked = {"id": "1", "question": "Who?", "answers": [{"text": "cat", "answer_start": 4}]}
    squad = {"data": [{"paragraphs": [{"context": "The cat sat.", "qas": [asked]}]}]}
    for part in "train", "dev", "val", "test":
        write(f"{part}.tsv", "sentence\tlabel\na fine film\t1\na dull film\t0\n")
        write(f"{part}-v1.1.json", json.dumps(squad))
        write(f"{part}.conll", "Ann\tB-PER\nsat\tO\n\nin\tO\nRome\tB-LOC\n")
        write(f"{part}.en", "a cat\na dog\n")
        write(f"{part}.de", "eine katze\nein hund\n")


def cache_models(block):
    for name in set(re.findall(r"hf:(\S+)", block)):
        task = "embed" if name.startswith("sentence-transformers/") else "mrc"
        train_text(task, "train.max_steps=1", "--fresh", output="tiny")
        folder = Path("hub", f"models--{name.replace('/', '--')}")
        write(folder / "refs/main", "0" * 40)
        ours = shutil.ignore_patterns("model.json", "checksums.json")
        shutil.copytree("tiny/model", folder / "snapshots" / ("0" * 40), ignore=ours)


@pytest.mark.skipif(not (BUILD / "pipeline-mpi.so").exists(), reason="some need MPI")
@pytest.mark.manual
@pytest.mark.slow
@pytest.mark.sample
@pytest.mark.parametrize("block", BLOCKS.values(), ids=BLOCKS)
def test_a_shell_block_of_the_manual_runs(block, cluster):
    write_data()
    cache_models(block)
    for name, script in STAND_INS.items():
        write(f"bin/{name}", f"#!/bin/bash -e\n{script}\n").chmod(0o755)
    for topic in "clicks", "views":
        cluster.ask(f"topic {topic} 1")
        cluster.send(topic, 0, clicks(300) * 2)
    server, endpoint = free_endpoints(2)
    shutil.copytree(ROOT / "conf", "conf")
    for config in Path("conf").glob("*.conf"):
        config.write_text(config.read_text().replace("localhost:9092", cluster.brokers))
    script = block.replace("broker:9092", cluster.brokers).replace("127.0.0.1:8080", server)
    if "a:6000" in script:
        script = script.replace("a:6000", endpoint).replace("\n", " & started+=($!)\n")
        script += 'for each in "${started[@]}"; do wait "$each"; done'
    env = {"PATH": f"{Path('bin').resolve()}:{os.environ['PATH']}", "SERVER": server}
    env |= {"HF_HUB_CACHE": "hub", "HF_HUB_OFFLINE": "1"}
    with Path("log").open("w") as log:
        shell = subprocess.Popen(
            ["bash", "-exo", "pipefail", "-c", script],
            env=os.environ | env,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    try:
        assert shell.wait(PATIENCE) == 0, Path("log").read_text()[-3000:]
    finally:
        with suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)
