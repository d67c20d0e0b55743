"""`pipeline init`, on real files."""

import gzip
import json

import pytest
from cases import slow_cases
from guesses import init
from program import run, summary, write
from texts import TINY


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
        sample=["ctr/frappe_test.libsvm.gz", "ctr/obd_random_men.csv.gz"],
    ),
)
def test_the_generated_config_trains_unedited(data, name, flags, rows, least_auc):
    config = init(data / name, *flags)
    report = train("data.dev_share=")
    assert report["examples"] == rows * int(config["train.epochs"])
    assert report["bad_records"] == 0 and report["train"]["auc"] > least_auc
    assert len(run("predict", "out/model", data / name).stdout.splitlines()) == rows


@pytest.mark.quality
@pytest.mark.no_asan
def test_the_config_for_adult_reaches_the_expected_auc(data):
    init(data / "ctr/adult_train.csv.gz")
    assert train(f"data.test={data}/ctr/adult_test.csv.gz")["test"]["auc"] >= 0.917


ENGLISH, CHINESE = "hf:distilbert/distilbert-base-uncased", "hf:google-bert/bert-base-chinese"

# A file, its records, and the task and the pretrained model that it must get.
PUBLIC_TEXTS = [
    ("sst2/dev.tsv.gz", 872, "classify", ENGLISH),
    ("mrpc/dev.tsv.gz", 408, "classify", ENGLISH),
    ("chnsenticorp/dev.tsv.gz", 1200, "classify", CHINESE),
    ("cmrc2018/trial.json.gz", 1002, "mrc", CHINESE),
    ("longdoc/hotpotqa-train-sample.derived.json.gz", 91, "mrc", ENGLISH),
    ("multi30k/raw/val.en.gz", 1014, "translate", None),
]


@pytest.mark.no_asan
@pytest.mark.parametrize(("name", "records", "task", "model"), PUBLIC_TEXTS)
def test_the_config_for_public_texts_trains_and_predicts(data, name, records, task, model):
    """A tiny model stands in for the pretrained one."""
    found = init(data / "text" / name)
    assert (found["job.task"], found["model.init"]) == (task, model)
    assert "warning" not in found.log
    report = train(
        "model.init=", *TINY, "train.max_steps=2", "data.dev_share=", "data.max_seq_len=200"
    )
    assert (report["steps"], report["bad_records"]) == (2, 0)
    scores = run("predict", "out/model", data / "text" / name, "answer.beam=1")
    assert scores.stdout.count("\n") == records


@pytest.mark.parametrize(
    "name", ["adult_test.csv", "avazu_raw.csv", "criteo_test.tsv", "rcv1_small.vw"]
)
def test_clean_public_files_get_no_warning(data, name):
    assert init(data / f"ctr/{name}.gz").log == ""


def test_avazus_codes_are_categories(data):
    config = init(data / "ctr/avazu_raw.csv.gz")
    assert config.roles("id", "click", "C1") == ["id", "label", "category"]
    assert config["fields.hour"].startswith("time %y%m%d%H")
    assert "= number" not in config.text


def test_other_possible_labels_and_leaking_columns_are_reported(data):
    shown = run("init", data / "ctr/kuairand_27k_subset.tsv.gz", "--label", "is_click")
    assert "long_view" in shown.stderr and "play_time_ms" in shown.stderr


def test_init_reads_a_json_array_with_nested_fields():
    rows = [{"click": n % 2, "user": {"city": f"c{n % 6}"}} for n in range(600)]
    config = init(write("rows.json", json.dumps(rows, indent=2)))
    assert config.roles("click", "user.city") == ["label", "category"]
    assert train()["bad_records"] == 0


def test_init_reads_a_spreadsheet_export_with_odd_names():
    rows = "".join(f"{n};{n % 7},5;K{n % 5};{'ja' if n % 3 else 'nein'}\r\n" for n in range(1200))
    write(
        "it's #1 $HOME.csv",
        gzip.compress(f"Nr;Preis [€];# Kunde = x;Kauf\r\n{rows}".encode("cp1252")),
    )
    config = init("it's #1 $HOME.csv", "--label", "kauf")
    assert config["fields.Kauf"].startswith("label") and config["fields.Nr"] == "id"
    assert train()["bad_records"] == 0
    assert "Kauf" in run("init", "it's #1 $HOME.csv", "--label", "click", status=2).stderr
