"""`pipeline init`, on real files."""

import gzip
import json
import re

import pytest
from cases import slow_cases
from program import run, summary, write


def initialised(*arguments):
    return write("job.conf", run("init", *arguments).stdout).read_text()


def role_of(config, name):
    return re.search(rf"(?m)^{name} *= *([^#\n]*?) *(#|$)", config)[1]


def train(*settings):
    run("-c", "job.conf", "job.output=out", "job.device=cpu", *settings)
    return summary()


# A file, the flags for `init`, its rows, and the least AUC that its config must reach.
PUBLIC_FILES = [
    ("ctr/criteo_train.tsv.gz", [], 64000, 0.7),
    ("ctr/criteo_test.tsv.gz", [], 16000, 0.65),
    ("ctr/criteo_raw.tsv.gz", [], 24749, 0.65),
    ("ctr/criteo_10k.libsvm.gz", [], 10038, 0.6),
    ("ctr/criteo_xlearn_train.libffm.gz", [], 200, 0),
    ("ctr/criteo_xlearn_test.libffm.gz", [], 200, 0),
    ("ctr/avazu_raw.csv.gz", [], 9999, 0.6),
    ("ctr/frappe_train.libsvm.gz", [], 57722, 0.85),
    ("ctr/frappe_test.libsvm.gz", [], 28860, 0.8),
    ("ctr/rcv1_small.vw.gz", [], 1000, 0.6),
    ("ctr/kuairand_27k_subset.tsv.gz", ["--label", "is_click"], 41828, 0.7),
    ("ctr/obd_random_men.csv.gz", [], 10000, 0),
    ("ctr/adult_test.csv.gz", [], 16281, 0.85),
    ("paddle/slot/criteo_slot_feasign.txt", [], 80, 0),
]


@pytest.mark.quality
@pytest.mark.no_asan
@pytest.mark.parametrize(
    ("name", "flags", "rows", "least_auc"),
    slow_cases(
        {case[0]: case for case in PUBLIC_FILES},
        quick=[
            "ctr/criteo_10k.libsvm.gz",
            "ctr/criteo_xlearn_train.libffm.gz",
            "ctr/avazu_raw.csv.gz",
            "ctr/rcv1_small.vw.gz",
            "paddle/slot/criteo_slot_feasign.txt",
        ],
        sample=["ctr/criteo_raw.tsv.gz", "ctr/frappe_test.libsvm.gz", "ctr/obd_random_men.csv.gz"],
    ),
)
def test_the_generated_config_trains_unedited(data, name, flags, rows, least_auc):
    config = initialised(data / name, *flags)
    epochs = re.search(r"(?m)^epochs *= *(\d+)", config)
    report = train("data.dev_share=")
    assert report["examples"] == rows * int(epochs[1] if epochs else 1)
    assert report["bad_records"] == 0 and report["train"]["auc"] > least_auc


@pytest.mark.quality
@pytest.mark.no_asan
def test_the_config_for_adult_reaches_the_expected_auc(data):
    initialised(data / "ctr/adult_train.csv.gz")
    assert train(f"data.test={data}/ctr/adult_test.csv.gz")["test"]["auc"] >= 0.905


def test_avazus_codes_are_categories(data):
    config = initialised(data / "ctr/avazu_raw.csv.gz")
    assert [role_of(config, name) for name in ("id", "click", "C1")] == ["id", "label", "category"]
    assert role_of(config, "hour").startswith("time %y%m%d%H")
    assert "= number" not in config


def test_other_possible_labels_and_leaking_columns_are_reported(data):
    shown = run("init", data / "ctr/kuairand_27k_subset.tsv.gz", "--label", "is_click")
    assert "long_view" in shown.stderr and "play_time_ms" in shown.stderr


def test_init_reads_a_json_array_with_nested_fields():
    rows = [{"click": n % 2, "user": {"city": f"c{n % 6}"}} for n in range(600)]
    config = initialised(write("rows.json", json.dumps(rows, indent=2)))
    assert [role_of(config, name) for name in ("click", "user.city")] == ["label", "category"]
    assert train()["bad_records"] == 0


def test_init_reads_a_spreadsheet_export_with_odd_names():
    rows = "".join(f"{n};{n % 7},5;K{n % 5};{'ja' if n % 3 else 'nein'}\r\n" for n in range(1200))
    write(
        "it's #1 $HOME.csv",
        gzip.compress(f"Nr;Preis [€];# Kunde = x;Kauf\r\n{rows}".encode("cp1252")),
    )
    config = initialised("it's #1 $HOME.csv", "--label", "kauf")
    assert role_of(config, "Kauf").startswith("label") and role_of(config, "Nr") == "id"
    assert train()["bad_records"] == 0
    assert "Kauf" in run("init", "it's #1 $HOME.csv", "--label", "click", status=2).stderr
