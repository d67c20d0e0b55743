"""Files as people save them: `init` keeps its guesses, and they decode to the same ids."""

import gzip
import json
from pathlib import Path

import pytest
import samples
from builds import TODAY
from outputs import assert_kept, objects, settings_of
from program import write
from samples import json_lines, table

CLICKS = samples.clicks(120)
CSV = table(CLICKS)
EUROPEAN = table([{**row, "price": str(row["price"]).replace(".", ",")} for row in CLICKS], ";")

INPUTS = {
    "clicks.csv": CSV,
    "clicks.csv.gz": gzip.compress(CSV.encode()),
    "bom_crlf.csv": CSV.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf16_le.tsv": ("\ufeff" + table(CLICKS, "\t").replace("Rome", "𝄞")).encode("utf-16-le"),
    "utf16_be.csv": ("\ufeff" + CSV).encode("utf-16-be"),
    "windows_1252.csv": EUROPEAN.encode("cp1252").replace(b"Rome", b"R\x81\x8d\x9d"),
    "clicks.jsonl": "".join(json.dumps({"click": r["click"], "in": r}) + "\n" for r in CLICKS),
    "array.json": json.dumps(CLICKS, indent=1),
    "rows.libsvm": samples.libsvm(60),
    "rows.slots": samples.slots(60),
    "rows.multislot": samples.multislot(60),
    "rows.libffm": "".join(f"{r['click']} 0:{r['user']}:1 1:{r['age']}:0.5\n" for r in CLICKS),
    "rows.vw": "".join(
        f"{2 * r['click'] - 1} |tags {' '.join(r['tags'])} |n age:{r['age']}\n" for r in CLICKS
    ),
    "reviews.jsonl": json_lines(samples.reviews(60)),
    "reviews.tsv": table(samples.reviews(60), "\t"),
    "questions.jsonl": json_lines(samples.questions(20)),
    "squad.json": samples.squad(samples.questions(20)),
    "pairs.tsv": samples.tabbed(samples.translations(60)),
    "pairs.jsonl": json_lines(samples.translations(60)),
}


# The released guesses that were wrong, with today's. `user` is an id; the others leak the label.
CORRECTED = {
    "fields.user": (["number"], ["category"]),
    "fields.in.user": (["number"], ["category"]),
    "fields.buy": (["category"], ["ignore"]),
    "fields.in.click": (["category"], ["ignore"]),
    "fields.in.buy": (["category"], ["ignore"]),
    # A better model for the same texts.
    "model.init": (
        ["hf:google-bert/bert-base-multilingual-cased"],
        ["hf:FacebookAI/xlm-roberta-base"],
    ),
}


def assert_guesses_kept(released, today):
    """Today's config may have more settings."""
    expected, found = settings_of(released), settings_of(today)
    for key, (wrong, right) in CORRECTED.items():
        if expected.get(key) == wrong:
            expected[key] = right
    assert {key: found.get(key) for key in expected} == expected


def assert_decodes_the_same(release, config):
    """`convert` stores each id and number, and `inspect` prints them."""

    def decode(build):
        arguments = ["-c", config, "model.init="]  # `init` names a model to download
        build.run("convert", *arguments, "converted.recordio")
        return {
            "convert": Path("converted.recordio").read_bytes(),
            "inspect": objects(build.run("inspect", *arguments, "-n", 200)),
            "counts": json.loads(build.run("inspect", *arguments, "-n", 0)),
        }

    assert_kept(decode(release), decode(TODAY), "the decoded input")


@pytest.mark.parametrize("name", INPUTS)
def test_init_guesses_the_same_and_the_input_decodes_the_same(release, name):
    write(name, INPUTS[name])
    config = release.run("init", name)
    assert_guesses_kept(config, TODAY.run("init", name))
    assert_decodes_the_same(release, write("job.conf", config))


@pytest.mark.parametrize(
    ("name", "flags"), [("clicks.csv", "--label buy"), ("reviews.tsv", "--task translate")]
)
def test_init_obeys_its_flags_the_same(release, name, flags):
    arguments = ["init", write(name, INPUTS[name]), *flags.split()]
    assert_guesses_kept(release.run(*arguments), TODAY.run(*arguments))


TIMES = {
    "time": [
        *("1767268800", "1767268800123", "2026-01-01", "2024-02-29 23:59:59"),
        *("2026-01-01T12:00:00.250Z", "2026-07-01T12:00:00+05:30", "2100-03-01T00:00:00-0800"),
    ],
    "time %y%m%d%H": ["14102100", "24022923"],
    "time %d/%m/%Y %H:%M": ["31/12/1999 23:59", "01/03/2000 00:00"],
}


@pytest.mark.parametrize("role", TIMES)
def test_times_decode_the_same(release, role):
    write("rows.csv", "click,user,at\n" + "".join(f"1,a,{time}\n" for time in TIMES[role]))
    config = f"[data]\ntrain = rows.csv\n[fields]\nclick = label\nuser = category\nat = {role}\n"
    assert_decodes_the_same(release, write("job.conf", config))


def test_synth_prints_the_same(release):
    flags = "--rows 300 --seed 3 --skip 1000 --ids 50 --drift 100 --churn 100"
    for arguments in ["synth", "--rows", 300], ["synth", *flags.split()]:
        assert_kept(release.run(*arguments).split("\n"), TODAY.run(*arguments).split("\n"), "synth")
