"""The guard: what trips it, what does not, and what a rollback leaves."""

import gzip
import json
import random
from pathlib import Path

import faulty_logs as logs
import join_logs
import pytest
from cases import slow_cases
from emulation import ON_CUDA, needs_emulator
from faulty_logs import (
    CHALLENGER,
    CONFIG,
    END,
    FEATURES,
    START,
    assert_skipped_records_left_no_trace,
    faulty_rows,
    only_trip,
    sound_rows,
    train_on,
)
from program import CTR, ROOT, run, summary, train, weights, write


@pytest.mark.parametrize(
    ("fault", "signal", "field"),
    [
        (logs.outage, "label_rate", "click"),
        (logs.doubled, "label_rate", "click"),
        (logs.empty, "missing", "item"),
        (logs.no_number, "missing", "price"),
        (logs.renamed, "unseen", "item"),
        (logs.few_renamed, "unseen", "site"),
        (logs.mixed_up, "loss", "click"),
    ],
)
def test_a_fault_trips_and_leaves_no_trace(fault, signal, field):
    rows = faulty_rows(fault)
    log = train_on(rows)
    trip = only_trip()
    assert (trip["signals"][0]["signal"], trip["signals"][0]["field"]) == (signal, field)
    assert START - 4000 < trip["good_examples"] <= START < trip["record"] <= START + 5000
    assert abs(trip["since"] - START) <= 600
    assert trip["end"]["state"] == "recovered" and END < trip["end"]["record"] < END + 5000
    assert f"tripped at record {trip['record']}" in log and f" {field} went from" in log
    events = map(json.loads, Path("out/metrics.jsonl").read_text().splitlines())
    assert [at["state"] for at in events if at["event"] == "guard"] == ["tripped", "recovered"]
    assert f" {field} went from" in Path("out/report.html").read_text()
    assert_skipped_records_left_no_trace(rows)


@pytest.mark.parametrize(
    "settings",
    [
        ["table.evict_after=20", "train.optimizer=adam", "job.threads=2"],
        ["table.max_memory=1M", "table.evict_by=score", "model.field_dim=user: 64"],
        ["table.evict_after=30m", "model.type=linear", "train.batch_size=2000"],
        [
            "train.schedule=linear",
            "train.max_steps=900",
            "model.dropout=0.2",
            "model.cross=site*item",
        ],
    ],
)
def test_the_optimiser_and_evicted_rows_go_back_too(settings):
    rows = faulty_rows(logs.outage)
    train_on(rows, *settings)
    assert "end" in only_trip()
    assert_skipped_records_left_no_trace(rows, *settings)


@pytest.mark.parametrize("fault", [logs.outage, logs.mixed_up])
@pytest.mark.tsan
def test_features_and_challengers_go_back_too(fault):
    def read(output):
        return weights(output), logs.challenger_weights("other", output)

    rows, config = faulty_rows(fault, end=30_000, count=50_000), CONFIG + FEATURES + CHALLENGER
    train_on(rows, "job.threads=2", config=config)
    assert summary()["examples"] > START + 2000
    assert_skipped_records_left_no_trace(rows, config=config, read=read)


def test_a_job_that_ends_tripped_warns_and_leaves_the_last_good_model():
    rows = faulty_rows(logs.outage, count=END)
    log = train_on(rows, "train.save_every=1000")
    assert "warning: the job ends while the guard is tripped" in log
    assert summary()["guard"]["tripped"] and summary()["examples"] <= START
    assert_skipped_records_left_no_trace(rows)
    assert "the guard is still tripped" in train_on(rows)


def test_a_restart_without_the_guard_trains_again():
    rows = faulty_rows(logs.outage, count=END)
    train_on(rows, "train.max_steps=150")
    skipped = summary()["guard"]["skipped"]
    train_on(rows, "guard.enabled=false")
    assert (summary()["examples"], summary()["guard"]["skipped"]) == (END - skipped, skipped)


def test_a_second_fault_trips_again():
    rows = faulty_rows(logs.outage)
    rows[30_000:35_000] = faulty_rows(logs.renamed, 30_000, 35_000)[30_000:35_000]
    train_on(rows)
    trips = summary()["guard"]["events"]
    assert [trip["signals"][0]["signal"] for trip in trips] == ["label_rate", "unseen"]
    assert summary()["examples"] + summary()["guard"]["skipped"] == len(rows)
    assert summary()["examples"] <= len(rows) - (END - START) - 5000


@pytest.mark.parametrize("labels", ["click = label\nwatch = target", "watch = target"])
def test_a_target_is_watched(labels):
    """The fault comes after the examples from which the job learns the target's scale."""
    rows = faulty_rows(logs.no_watching, 35_000, 39_000, 50_000)
    config = CONFIG.replace("click = label", labels)
    train_on(rows, config=config)
    first = only_trip()["signals"][0]
    assert (first["signal"], first["field"]) == ("target_mean", "watch")
    assert_skipped_records_left_no_trace(rows, config=config)


@pytest.mark.parametrize("fault", [logs.outage, logs.doubled, logs.renamed])
def test_sampled_negatives_count_for_the_records_that_they_stand_for(fault):
    sound = faulty_rows(fault, count=START)
    train_on(sound, "data.negatives=0.2", "train.batch_size=32", output="sound")
    train_on(faulty_rows(fault, count=START + 5000), "data.negatives=0.2", "train.batch_size=32")
    assert summary("sound")["guard"]["trips"] == 0
    assert only_trip()["good_examples"] <= summary("sound")["examples"]


@pytest.mark.no_asan
@pytest.mark.slow
@pytest.mark.quality
@pytest.mark.parametrize("seed", range(12))
def test_the_snapshot_precedes_a_fault_that_takes_long_to_show_in_a_rare_label(seed):
    start = 40_000 + 777 * seed
    for fault, within in (logs.outage, 8000), (logs.doubled, 30_000):
        rows = faulty_rows(fault, start, 80_000, 80_000, seed=seed, bias=-6)
        train_on(rows, "--fresh", "model.type=linear")
        trip = summary()["guard"]["events"][0]
        assert trip["good_examples"] <= start < trip["record"] < start + within


def test_lost_clicks_of_a_join_trip_and_the_join_goes_on():
    impressions, clicks, _ = join_logs.random_log(30_000)
    config = write("join.conf", join_logs.CONFIG + "[guard]\nenabled = true\n")
    train(*join_logs.files(impressions, clicks), config=config, output="sound")
    assert summary("sound")["guard"]["trips"] == 0
    clicks = [click for click in clicks if not 15_000 <= click[0] < 20_000]
    train(*join_logs.files(impressions, clicks), config=config)
    assert only_trip()["good_examples"] <= 15_000 and "end" in only_trip()
    assert summary()["examples"] + summary()["guard"]["skipped"] == 30_000
    trained = join_logs.labels(30_000)
    assert set(trained[15_000:20_000]) == {None}
    assert trained[25_000:] == join_logs.random_log(30_000)[2][25_000:]


@pytest.mark.parametrize(
    "settings",
    [[], ["train.epochs=2", "train.shuffle=true", "table.admit_after=2", "table.max_memory=4M"]],
)
def test_a_guard_that_never_trips_changes_no_bit(settings):
    rows = sound_rows(logs.LENGTH)[:20_000]
    train_on(rows, *settings, config=CONFIG + FEATURES)
    train_on(rows, *settings, "guard.enabled=false", config=CONFIG + FEATURES, output="plain")
    assert summary()["guard"] == {"skipped": 0, "tripped": False, "trips": 0, "events": []}
    assert weights() == weights("plain") and "guard" not in summary("plain")


def test_a_burst_and_a_new_hour_are_no_faults():
    rows = faulty_rows(logs.outage, end=START + 900, count=30_000)
    train_on([{**row, "site": serial // 20_000} for serial, row in enumerate(rows)])
    assert summary()["guard"]["trips"] == 0


@pytest.mark.parametrize(
    ("relabel", "trips"),
    [
        (lambda row, chance: {**row, "click": row["click"] * (chance.random() < 0.5)}, False),
        (logs.outage, True),
        (logs.doubled, True),
        (lambda row, _: {**row, "click": 1}, True),
    ],
)
def test_new_ids_with_a_somewhat_lower_rate_are_other_traffic(relabel, trips):
    log = train_on(faulty_rows(lambda row, c: logs.renamed(relabel(row, c), c), count=END))
    assert summary()["guard"]["tripped"] == trips != ("other traffic" in log)


@pytest.mark.parametrize(("start", "end"), [(0, 5000), (2000, 12_000)])
def test_the_repair_of_an_outage_that_began_before_the_baseline_is_no_fault(start, end):
    assert "has tripped" not in train_on(faulty_rows(logs.outage, start, end, 30_000))
    assert summary()["guard"]["trips"] == 0
    rows = faulty_rows(logs.outage, start, end, 30_000)
    train_on(rows[:25_000] + [logs.outage(row, None) for row in rows[25_000:]], "--fresh")
    assert only_trip()["since"] > 24_000


def test_repaired_ids_recover_though_most_items_have_been_replaced_meanwhile():
    """After the fault, three items in four are new ones."""
    rows = sound_rows(logs.LENGTH)
    later = [{**row, "item": row["item"] + 400 * (row["item"] % 4 > 0)} for row in rows[END:]]
    train_on(faulty_rows(logs.renamed, count=END) + later)
    assert END < only_trip()["end"]["record"] < END + 8000


def test_a_shuffle_gets_a_warning():
    assert "can hide it" in train_on(sound_rows(100), "train.shuffle=true")


def test_a_name_stays_text_in_the_report():
    write("log.csv", (logs.HEADER + logs.as_csv(faulty_rows(logs.empty))).replace("item", "<i>"))
    run(*logs.guarded_job(config=CONFIG.replace("item =", '"<i>" =')))
    page = Path("out/report.html").read_text()
    assert "missing values in &" in page and "<i> went" not in page


@pytest.mark.mock_kafka
def test_init_and_the_stream_configs_enable_it_for_endless_inputs(cluster):
    cluster.ask("topic clicks 1")
    rows = [json.dumps({"click": n % 3 // 2, "site": f"s{n % 7}"}) for n in range(300)]
    cluster.send("clicks", 0, "\n".join(rows))
    config = run("init", cluster.address("clicks")).stdout
    assert "[guard]\nenabled = true" in config and "shuffle = false" in config
    assert "[guard]" not in run("init", cluster.address("clicks"), "kafka.stop=end").stdout
    for path in (ROOT / "conf").glob("ctr*.conf"):
        assert ("kafka://" in path.read_text()) == ("[guard]\nenabled = true" in path.read_text())


@needs_emulator
@pytest.mark.slow
@pytest.mark.cuda
@pytest.mark.parametrize("settings", [["table.placement=device"], ["table.placement=host"]])
def test_a_rollback_on_cuda(settings):
    settings = [*ON_CUDA, *settings, "train.batch_size=512", "table.evict_after=8"]
    rows = faulty_rows(logs.outage, 9000, 12_000, 19_000)
    train_on(rows, *settings)
    assert "end" in only_trip()
    assert_skipped_records_left_no_trace(rows, *settings)


def break_criteo(line, fault, chance):
    cells = line.split("\t")
    if fault == "outage":
        cells[0] = "0"
    elif fault == "doubled":
        return line * (1 + int(cells[0]))
    elif fault == "empty":
        cells[chance] = ""
    else:
        cells[chance] = "x" + cells[chance]
    return "\t".join(cells)


@pytest.mark.no_asan
@pytest.mark.quality
@pytest.mark.parametrize("seed", slow_cases(range(6)))
@pytest.mark.parametrize("fault", ["outage", "doubled", "empty", "renamed"])
def test_faults_in_criteo_trip_soon_and_cost_little_auc(data, fault, seed):
    lines = (
        gzip.decompress((data / "ctr/criteo_train.tsv.gz").read_bytes()).decode().splitlines(True)
    )
    chance = random.Random(seed)
    start, column = chance.randrange(30_000, 55_000), chance.randrange(14, 32)
    write("sound.tsv", "".join(lines[:start]))
    broken = (break_criteo(line, fault, column) for line in lines[start:])
    write("faulty.tsv", "".join([*lines[:start], *broken]))
    job = [
        "-c",
        CTR,
        "job.device=cpu",
        "guard.enabled=true",
        f"data.test={data}/ctr/criteo_test.tsv.gz",
    ]
    run(*job, "data.train=sound.tsv", "job.output=sound")
    run(*job, "data.train=faulty.tsv", "job.output=out")
    assert only_trip()["good_examples"] <= start < only_trip()["record"] <= start + 5000
    assert summary()["test"]["auc"] > summary("sound")["test"]["auc"] - 0.005


VARIANTS = [
    [],
    ["train.epochs=3"],
    ["train.batch_size=16", "model.type=linear"],
    ["train.batch_size=4096"],
    ["data.negatives=0.1"],
    ["train.shuffle=true"],
]
SETS = ["criteo_train.tsv", "criteo_raw.tsv", "avazu_raw.csv", "kuairand_27k_subset.tsv"]
SETS += ["obd_random_men.csv", "adult_train.csv", "frappe_train.libsvm"]


@pytest.mark.no_asan
@pytest.mark.quality
@pytest.mark.parametrize("variant", slow_cases(range(len(VARIANTS)), quick=["0"]))
@pytest.mark.parametrize("name", SETS)
def test_real_logs_never_trip(data, name, variant):
    config = write("job.conf", run("init", data / f"ctr/{name}.gz").stdout)
    usual = ["train.epochs=1", "train.shuffle=false", "train.patience=", "data.dev_share="]
    given = {setting.split("=")[0] for setting in VARIANTS[variant]}
    usual = [setting for setting in usual if setting.split("=")[0] not in given]
    train("guard.enabled=true", "train.batch_size=256", *usual, *VARIANTS[variant], config=config)
    assert summary()["guard"]["trips"] == 0


@pytest.mark.no_asan
@pytest.mark.quality
@pytest.mark.parametrize("name", slow_cases(SETS, sample=["kuairand_27k_subset.tsv"]))
def test_the_config_of_init_never_trips(data, name):
    train(
        "guard.enabled=true", config=write("job.conf", run("init", data / f"ctr/{name}.gz").stdout)
    )
    assert summary()["guard"]["trips"] == 0


@pytest.mark.no_asan
@pytest.mark.quality
@pytest.mark.parametrize(
    "source",
    slow_cases(
        ["60000,ids=200,drift=10000", "1000000,ids=1000,drift=500000", "500000,churn=20000"],
        quick=["60000,ids=200,drift=10000"],
    ),
)
def test_the_drifting_generator_never_trips(source):
    train(f"data.train=synth:{source}", "guard.enabled=true", "train.batch_size=256")
    assert summary()["guard"]["trips"] == 0
