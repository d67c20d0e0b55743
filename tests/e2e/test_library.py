"""libpipeline returns errors: it does not end its host, whichever allocation fails.

tests/faults/library_sweep.c fails the allocations. They are many, so they are sampled unless
ALL_FAULTS is set."""

import json
import os
import random
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import rank_requests
from cases import slow_cases
from program import BUILD, PATIENCE, ROOT, clicks, run, train, write
from publishing import link, links, publish_in_turns
from texts import train_text

LIBRARY = BUILD / "libpipeline.so.1"
pytestmark = pytest.mark.faults
IS_SANITIZED = not (BUILD / "faults.so").exists()
plain_build = pytest.mark.skipif(IS_SANITIZED, reason="this build is sanitized")
SAMPLE_STRIDE = 251 if IS_SANITIZED else 151

FIELDS = """[fields]
click = label
buy = label
when = time
age = number
user = category
tags = categories
"""
RECORD = {"when": "2024-03-05T10:00:00Z", "age": 31, "user": "u1", "tags": ["t1", "t2"]}
HEADER = "when,age,user,tags"
REQUESTS = {
    "csv": f"{HEADER},unlisted\n1709632800,31,u1,t1,x\n1709632900,5,u2,t2,y\n",
    "tsv": "1\t0\t1709632800\t31\tu1\tt1\n",
    "jsonl": json.dumps(RECORD) + "\n",
    "json": json.dumps([RECORD, RECORD], indent=1),
    "vw": "1 |user u1 |tags t1 t2:0.5 |n age:31\n",
    "slot": "click:1 user:7 tags:8 tags:9\n",
    "multislot": "1 1 1 0 1 1709632800 1 31 1 7 2 8 9\n",
    "windows-1252": f"{HEADER}\n1709632800,31,café,t1\n".encode("cp1252"),
    "long": f"{HEADER}\n" + "1709632800,7,u3,t1\n" * 1100,
}


def expect_scores(request, model, version):
    write(f"{request}.{version}", run("predict", model, request).stdout)


def formats_steps():
    """A model with two labels scores most text formats, and refuses a bad record."""
    config = write("two.conf", FIELDS)
    records = [
        RECORD | {"click": i % 2, "buy": i % 3 // 2, "user": ["u1", "u2", "7", "café"][i % 4]}
        for i in range(64)
    ]
    rows = write("rows.jsonl", "".join(json.dumps(record) + "\n" for record in records))
    train(f"data.train={rows}", "model.type=wide_deep", config=config)
    for name, text in REQUESTS.items():
        write(name, text)
        expect_scores(name, "out/model", 2)
    write("bad", f"{HEADER}\n1709632800,31,u1,t1\n1709632800,old,u1,t1\n")
    write("bad.error", "line 3: field age")
    return ["open=out", "scorer", *(f"score={name}" for name in REQUESTS), "refuse=bad"]


def libsvm_steps():
    """These two formats need a model with one field for all indices."""
    config = write("one.conf", "[fields]\nclick = label\nfeatures = categories\n")
    write("libsvm", "1 3:0.5 17:1\n")
    train("data.train=libsvm", config=config)
    write("libffm", "1 0:3:0.5 0:17:1\n")
    for name in ("libsvm", "libffm"):
        expect_scores(name, "out/model", 1)
    return ["open=out", "scorer", "score=libsvm", "score=libffm"]


def refresh_steps(*more):
    """Deltas that evict keys and make the index grow, and then the base of a restarted job."""
    many_ids = "".join(
        "\t".join([str(row % 2), *["1"] * 13, *[f"id{row}"] * 26]) + "\n" for row in range(1280)
    )
    settings = ["train.batch_size=128", "table.evict_after=11", *more]
    publish_in_turns(3, *settings, rows={1: many_ids})
    first_run = links()
    publish_in_turns(1, *settings, seed=10)
    new_base = min(set(links("base")) - set(first_run))
    write("request", clicks(20, "--seed", 1) + "".join(many_ids.splitlines(True)[-20:]))
    steps = []
    for stage, last in enumerate([first_run[0], first_run[-1], new_base]):
        for version in links():
            folder = Path(f"stage{stage}/published")
            if version <= last:
                shutil.copytree(link(version), folder / link(version).name)
                if not Path(f"request.{version}").exists():
                    expect_scores("request", folder, version)
        opening = ["open=published", "scorer", "score=request"]
        steps += [f"cd=stage{stage}", *([f"refresh={last}"] if stage else opening)]
    return steps


def text_steps(kind, request):
    train_text(kind, "data.train=synth:12", "model.layers=1")
    write("request", request)
    write("request.error", "only with click models")
    return ["open=out", "scorer", "refuse=request"]


def features_steps():
    write("side.csv", "C1,size\nid1,3\nid2,4\n")
    features = ["features.rate=rate(C2)", "features.liked=history(C3, C4, 2)"]
    return refresh_steps(*features, "fields.size=number", "lookups.C1=side.csv")


def rank_steps():
    """Two labels, side tables, features and crosses. The second request is larger."""
    fields = rank_requests.FIELDS + rank_requests.NUMBERS + "buy = label\n" + rank_requests.FEATURES
    rank_requests.train_ranker("model.type=din", *rank_requests.CROSSES, fields=fields, rows=64)
    chance = random.Random(1)
    for name, count in [("few", 2), ("many", 40)]:
        request = rank_requests.random_request(chance, count)
        write(name, json.dumps(request))
        write("merged", rank_requests.json_lines(rank_requests.merged_records(request)))
        write(f"{name}.2", run("predict", "out/model", "merged").stdout)
    expect_scores("merged", "out/model", 2)
    return ["open=out", "scorer", "rank=few", "score=merged", "rank=many"]


SCENARIOS = {
    "rank": rank_steps,
    "features": features_steps,
    "formats": formats_steps,
    "libsvm": libsvm_steps,
    "refresh": refresh_steps,
    "quantized": lambda: refresh_steps("publish.precision=int8"),
    "classify": lambda: text_steps("classify", '{"text": "a short text"}\n'),
    "mrc": lambda: text_steps("mrc", '{"id": "1", "question": "who", "context": "a text"}\n'),
    "tag": lambda: text_steps("tag", "cat near Glen Dale\n"),
    "embed": lambda: text_steps("embed", '{"query": "who", "passage": "a text"}\n'),
    "translate": lambda: text_steps("translate", "a short text\n"),
}


def sweep(mode, stride, steps, **variables):
    command = [BUILD / "library-sweep", *mode.split(), str(stride), *steps]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | variables)


def assert_sweep_passes(mode, stride, steps):
    result = sweep(mode, stride, steps)
    assert (result.returncode, result.stderr) == (0, "")
    faults = [line.split() for line in result.stdout.splitlines()]
    assert [step for step, _ in faults] == [step for step in steps if not step.startswith("cd=")]
    assert all(int(count) > 0 for _, count in faults)


@pytest.mark.parametrize(
    "scenario",
    slow_cases(
        list(SCENARIOS), quick=["formats", "refresh", "rank", "classify"], no_asan=["classify"]
    ),
)
def test_a_sample_of_failed_allocations_return_errors(scenario):
    steps = SCENARIOS[scenario]()
    assert_sweep_passes("once warm", SAMPLE_STRIDE, steps)
    if not IS_SANITIZED:
        assert_sweep_passes("lasting cold", 307, steps)


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["once warm", "lasting warm", "once cold", "lasting cold"])
@pytest.mark.parametrize("scenario", SCENARIOS)
def test_failed_allocations_return_errors(scenario, mode):
    assert_sweep_passes(mode, 1 if os.environ.get("ALL_FAULTS") else 13, SCENARIOS[scenario]())


@plain_build
@pytest.mark.parametrize("fault", ["leak", "shared-jansson"])
def test_the_sweep_finds_a_planted_fault(fault):
    train("data.train=synth:64")
    result = sweep("once warm", 1, ["open=out"], LD_LIBRARY_PATH=str(BUILD / "planted" / fault))
    assert result.returncode == 1 and "open=out: allocation" in result.stderr, result.stderr


@plain_build
@pytest.mark.slow
@pytest.mark.sample
def test_the_sample_fails_an_allocation_in_the_middle_of_a_delta():
    planted = str(BUILD / "planted/delta")
    result = sweep("once warm", SAMPLE_STRIDE, refresh_steps(), LD_LIBRARY_PATH=planted)
    assert result.returncode == 1 and re.match(r"refresh=\d+: allocation", result.stderr)


def symbols(*flags, of=(LIBRARY,)):
    """Each symbol's name and size. The size tells apart two functions of the same name."""
    table = subprocess.check_output(["nm", "--portability", *flags, *of], text=True)
    rows = [line.split() for line in table.splitlines()]
    return {(row[0].split("@")[0], *row[3:]) for row in rows if len(row) > 1}


def names(*flags):
    return {name for name, *_ in symbols(*flags)}


@plain_build
def test_the_library_imports_nothing_that_ends_the_process_or_escapes_recovery():
    imported = names("--dynamic", "--undefined-only")
    assert "malloc" in imported
    ends_the_process = r"abort|_?_?[eE]xit|quick_exit|__assert\w*|raise|kill|v?errx?|__tls_get_addr"
    changes_the_process = r"signal|sigaction|setenv|setlocale|fork|json_set_alloc_funcs"
    prints = r"stderr|stdout|perror|puts|(__)?v?d?printf(_chk)?"
    # These would need wrappers in pipeline/base/recovery_wrappers.c.
    unrecorded = r"(__)?(strn?dup|v?asprintf(_chk)?|getline|getdelim|open(at)?(64|_2|64_2))"
    unrecorded += (
        r"|scandir|glob|realpath|reallocarray|memalign|fdopen|fopen64|dup2?|socket|regcomp"
    )
    unrecorded += r"|utf8proc_(map|NF\w+)"
    pattern = "|".join([ends_the_process, changes_the_process, prints, unrecorded])
    assert {name for name in imported if re.fullmatch(pattern, name)} == set()


@plain_build
def test_the_library_exports_its_header_and_links_no_training_code():
    header = (ROOT / "trainer/model/inference/libpipeline.h").read_text()
    assert names("--dynamic", "--defined-only") == set(re.findall(r"(pipeline_\w+)\(", header))
    dynamic = subprocess.check_output(["readelf", "--dynamic", LIBRARY], text=True)
    needed = set(re.findall(r"NEEDED.*\[lib(\w+)\.so", dynamic))
    assert "c" in needed and needed <= {"c", "m", "xxhash", "utf8proc"}

    linked = symbols("--defined-only")
    folders = [path for path in (ROOT / "trainer").iterdir() if path.name != "model"]
    folders += [ROOT / name for name in ("dist", "readers/sources", "readers/containers")]
    objects = [
        BUILD / "objects" / source.relative_to(ROOT).with_suffix(".o")
        for folder in folders
        for source in folder.rglob("*.c")
    ]
    objects = [path for path in objects if path.exists()]
    assert len(objects) > 40
    exported = symbols("--extern-only", "--defined-only", of=objects)
    scoring = [BUILD / "objects/trainer/model/inference/scorer.o"]
    assert symbols("--extern-only", "--defined-only", of=scoring) & linked
    assert exported & linked == set()


UNDER_A_LIMIT = """
import ctypes, resource, sys
library = ctypes.CDLL(sys.argv[1])
library.pipeline_model_open.restype = library.pipeline_scorer_open.restype = ctypes.c_void_p
library.pipeline_score.restype = ctypes.c_ssize_t
library.pipeline_error.restype = ctypes.c_char_p
model = ctypes.c_void_p(library.pipeline_model_open(b"out"))
scorer = ctypes.c_void_p(library.pipeline_scorer_open(model))

def score(text):
    scores = ctypes.POINTER(ctypes.c_float)()
    size = ctypes.c_size_t(len(text))
    count = library.pipeline_score(scorer, text, size, ctypes.byref(scores), None)
    print(library.pipeline_error().decode() if count < 0 else f"{scores[0]:#.9g}")

too_long_to_copy, too_many_ids = b"x" * (64 << 20), b"1 |tags" + b" a" * (8 << 20)
with open("/proc/self/statm") as sizes:
    limit = int(sizes.read().split()[0]) * resource.getpagesize() + (40 << 20)
resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
score(too_long_to_copy)
score(too_many_ids)
print(library.pipeline_model_open(b"out") or library.pipeline_error().decode())
score(open("vw", "rb").read())
"""


@plain_build
def test_a_huge_request_under_an_address_space_limit_is_an_error():
    formats_steps()
    command = [sys.executable, "-c", UNDER_A_LIMIT, LIBRARY]
    result = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert (result.returncode, result.stderr) == (0, "")
    *errors, score = result.stdout.splitlines()
    assert len(errors) == 3 and all(error.startswith("out of memory") for error in errors), errors
    assert score == Path("vw.2").read_text().split()[0]
