"""The guard in jobs that are served, signalled, killed, changed, or spread over processes."""

import signal

import faulty_logs as logs
import pytest
from cases import slow_cases
from faulty_logs import (
    CHALLENGER,
    CONFIG,
    END,
    FEATURES,
    HEADER,
    LENGTH,
    LIVE,
    START,
    as_csv,
    challenger_weights,
    decisions,
    faulty_rows,
    feed,
    guarded_job,
    only_trip,
    sound_rows,
    train_on,
)
from killing import kill_repeatedly
from launchers import finish, roles
from program import Running, checkpoints, run, summary, weights, write
from streams import await_examples, await_metrics
from web import fetch, url_in

REQUEST = HEADER + as_csv(sound_rows(50, seed=5))


def scores_of(model):
    return run("predict", model, stdin=REQUEST).stdout


@pytest.mark.parametrize("publishing", ["publish.every=10ms", "publish.every="])
def test_scorers_return_to_the_last_good_model_and_then_follow_again(publishing):
    rows, config = faulty_rows(logs.outage), CONFIG + FEATURES
    feed("0", rows[: START + 400])
    job = guarded_job(*LIVE, publishing, "train.save_every=0.1s", config=config)
    with Running(*job) as trainer, Running("serve", "out", "--listen", "127.0.0.1:0") as server:
        url = url_in(server)
        assert await_examples(trainer, START + 400)["pipeline_guard_tripped"] == 0
        server.until(lambda: fetch(url, "/healthz").status == 200)

        feed("1", rows[START + 400 : START + 5000])
        seen = await_examples(trainer, START + 5000)
        assert seen["pipeline_guard_tripped"] == seen["pipeline_guard_trips_total"] == 1
        assert seen['pipeline_guard_signal{signal="label_rate:click"}'] == 1
        assert START < seen["pipeline_guard_last_trip_record"] < START + 5000
        kept = int(START + 5000 - seen["pipeline_guard_skipped_total"])
        train_on(rows[:kept], "guard.enabled=false", config=config, output="good")
        good = scores_of("good")
        server.until(lambda: fetch(url, "/score", REQUEST).text == good, pause=0.05)

        feed("2", rows[START + 5000 :])
        assert await_examples(trainer, LENGTH)["pipeline_guard_tripped"] == 0
        trainer.stop()
        assert scores_of("out/model") != good
        server.until(lambda: fetch(url, "/score", REQUEST).text == scores_of("out/model"), 0.05)


def test_sigusr1_accepts_a_change_and_is_harmless_otherwise():
    rows = faulty_rows(logs.renamed, end=LENGTH)
    feed("0", rows[:START])
    with Running(*guarded_job(*LIVE)) as trainer:
        await_examples(trainer, START)
        trainer.process.send_signal(signal.SIGUSR1)
        trainer.says("SIGUSR1 changes nothing, since the guard is not tripped")
        feed("1", rows[START:END])
        assert await_examples(trainer, END)["pipeline_guard_tripped"] == 1
        trainer.process.send_signal(signal.SIGUSR1)
        skipped = await_metrics(trainer, lambda seen: not seen["pipeline_guard_tripped"])
        feed("2", rows[END:])
        await_examples(trainer, LENGTH)
        trainer.stop()
    assert only_trip()["end"]["state"] == "accepted"
    assert summary()["examples"] == LENGTH - skipped["pipeline_guard_skipped_total"]


def test_sigusr1_disturbs_no_job_without_a_guard():
    train_on(sound_rows(LENGTH), "guard.enabled=false", output="quiet")
    job = guarded_job("guard.enabled=false", "data.train=pipe:sleep 0.2; cat quiet.csv")
    with Running(*job, "train.save_every=50") as trainer:
        trainer.says("training")
        while trainer.process.poll() is None:
            trainer.process.send_signal(signal.SIGUSR1)
            trainer.until(lambda: "the guard is off" in trainer.log)
        trainer.ends(0)
    assert weights() == weights("quiet")


def result(output):
    return decisions(output), weights(output), challenger_weights("other", output)


EVERYTHING = (
    CONFIG + FEATURES + CHALLENGER + "[table]\nevict_after = 40\nadmit_after = 2\nmax_memory = 4M\n"
)


@pytest.mark.slow
@pytest.mark.kills
@pytest.mark.parametrize(
    "settings",
    [
        ["train.save_every=37", "publish.every=10ms", "train.log_every=3"],
        ["job.threads=3", "data.readers=3"],
    ],
)
def test_intervals_and_threads_change_no_bit(settings):
    rows = faulty_rows(logs.mixed_up, end=30_000, count=50_000)
    train_on(rows, config=EVERYTHING, output="plain")
    train_on(rows, *settings, config=EVERYTHING)
    assert "end" in only_trip() and result("out") == result("plain")


KILLED = {
    "labels": (logs.outage, []),
    "loss": (logs.mixed_up, []),
    "ids": (logs.renamed, ["train.shuffle=true", "train.shuffle_window=1000", "train.epochs=2"]),
    "trainers": (logs.outage, ["--trainers", 2]),
}


@pytest.mark.kills
@pytest.mark.parametrize(("fault", "settings"), slow_cases(KILLED))
def test_kills_change_no_decision_and_no_bit(fault, settings):
    rows = faulty_rows(fault, end=30_000, count=60_000)
    settings = [*settings, "train.batch_size=512"]
    train_on(rows, *settings, config=EVERYTHING, output="whole")
    trip = decisions("whole")["events"][0]
    job = guarded_job("data.train=whole.csv", *settings, config=EVERYTHING)

    run(*job, f"train.max_steps={trip['good_step'] - 3}")
    for _ in range(2):
        with Running(*job, "train.save_every=1d") as running:
            running.until(lambda: "has tripped" in running.log, pause=0)
    steps = set()
    while checkpoints()[-1] < trip["end"]["record"] // 512 + 20:
        steps |= kill_repeatedly(job, 1, seed=len(steps)).steps
    assert len(steps) >= 10
    run(*job)
    assert result("out") == result("whole")


def test_stops_before_and_after_a_trip_change_no_bit():
    rows, settings = faulty_rows(logs.outage), ["train.batch_size=1024"]
    train_on(rows, *settings, config=EVERYTHING, output="whole")
    for steps in 14, 16, 17, 39, 99:
        train_on(rows, *settings, f"train.max_steps={steps}", config=EVERYTHING)
    assert result("out") == result("whole")


def test_a_challenger_that_is_promoted_during_a_fault_goes_back_too():
    rows, config = faulty_rows(logs.outage, count=END), CONFIG + CHALLENGER
    train_on(rows, config=config, output="whole")
    train_on(rows, f"train.max_steps={START // 128 + 6}", config=config)
    train_on(rows, "job.champion=other", config=config)
    assert only_trip()["good_examples"] == only_trip("whole")["good_examples"]
    assert weights() == challenger_weights("other", "whole")
    assert challenger_weights("base") == weights("whole")
    train_on(rows, config=config)
    assert summary()["examples"] + summary()["guard"]["skipped"] == END


@pytest.mark.slow
@pytest.mark.kills
def test_a_restart_with_another_optimiser_or_other_fields_goes_on():
    rows = faulty_rows(logs.outage)
    train_on(rows, "train.max_steps=60")
    train_on(rows, "train.max_steps=150", "train.optimizer=adam")
    assert summary()["guard"]["tripped"] and only_trip()["good_examples"] <= START
    train_on(rows, "--continue", "train.optimizer=adam", "fields.watch=number")
    assert only_trip()["end"]["state"] == "recovered" and only_trip()["end"]["record"] > END
    assert summary()["examples"] + summary()["guard"]["skipped"] == LENGTH


@pytest.mark.parametrize("change", ["fields.site=ignore", "data.negatives=0.9"])
def test_a_restart_with_other_settings_stays_tripped(change):
    rows = faulty_rows(logs.outage, count=END)
    train_on(rows, "train.max_steps=140", config=CONFIG + FEATURES)
    trained = summary()["examples"]
    assert "still tripped" in train_on(rows, "--continue", change, config=CONFIG + FEATURES)
    assert summary()["guard"]["tripped"] and summary()["examples"] == trained


def test_dropping_the_broken_field_ends_the_trip():
    rows = faulty_rows(logs.empty, count=END)
    train_on(rows, "train.max_steps=140")
    assert summary()["guard"]["tripped"]
    train_on(rows, "--continue", "fields.item=ignore")
    assert only_trip()["end"]["state"] == "recovered"


def test_a_run_that_ends_on_suspicious_records_does_not_publish_them():
    rows = faulty_rows(logs.outage, count=START + 1400)
    train_on(rows, "train.max_steps=100", "publish.every=1h")
    good = scores_of("out/published")
    for _ in range(2):
        assert "published/ keeps the model from before" in train_on(rows, "publish.every=1h")
        assert scores_of("out/model") != scores_of("out/published")
    assert sum(map(float, scores_of("out/published").split())) > 0.9 * sum(map(float, good.split()))
    train_on(rows, "publish.every=1h", "guard.enabled=false")
    assert scores_of("out/model") == scores_of("out/published")


SPREAD = {
    "rows": (0, ["data.shard=rows"]),
    "splits": (0, ["data.shard=splits"]),
    "sync": (2, ["dist.mode=sync", "data.shard=rows"]),
    "async": (1, ["dist.mode=async", "data.shard=rows"]),
    "shuffled": (2, ["dist.mode=half_async", "data.shard=splits", "dist.global_shuffle=true"]),
    "downpour": (1, ["dist.mode=downpour", "data.shard=rows"]),
}


@pytest.mark.distributed
@pytest.mark.parametrize("fault", [logs.outage, logs.mixed_up])
@pytest.mark.parametrize(("servers", "settings"), slow_cases(SPREAD))
def test_every_process_goes_back(servers, settings, fault):
    """An id that came only with the fault must score as one that never came."""
    count, start = 90_000, 50_000
    rows = faulty_rows(fault, start, count, count)
    rows[start::50] = [{**row, "user": "late"} for row in rows[start::50]]
    for part in 0, 1:
        halves = rows[part::2] if "data.shard=splits" in settings else rows[part * count :]
        write(f"logs/{part}.csv", HEADER + as_csv(halves))
    job = guarded_job("data.train=logs", "train.learning_rate=0.01", *settings)
    finish([*job, "train.max_steps=380"], roles(servers, 2))
    finish(job, roles(servers, 2))
    assert summary()["guard"]["tripped"]
    assert summary()["examples"] + summary()["guard"]["skipped"] == count
    request = HEADER + as_csv([{**rows[0], "user": user} for user in ("late", "never", 0)])
    late, never, usual = run("predict", "out/model", stdin=request).stdout.split()
    assert late == never != usual

    more = sound_rows(count, seed=1)
    for part in 2, 3:
        write(f"logs/{part}.csv", HEADER + as_csv(more[part::2][:20_000]))
    trained = summary()["examples"]
    finish(job, roles(servers, 2))
    trips = summary()["guard"]["events"]
    assert (
        len(trips) == 1 or "dist.global_shuffle=true" in settings
    )  # which blurs the fault's start
    assert trips[-1]["end"]["state"] == "recovered" and summary()["examples"] > trained + 10_000
    assert summary()["examples"] + summary()["guard"]["skipped"] == count + 40_000


@pytest.mark.distributed
@pytest.mark.slow
@pytest.mark.sample
def test_trainers_that_share_batches_leave_no_trace_of_a_fault():
    rows, config = faulty_rows(logs.outage), CONFIG + FEATURES + CHALLENGER
    train_on(rows, "--trainers", 2, config=config)
    logs.assert_skipped_records_left_no_trace(rows, "--trainers", 2, config=config)
    assert challenger_weights("other") == challenger_weights("other", "unguarded")


def test_geo_is_refused():
    write("log.csv", REQUEST)
    logged = finish(guarded_job("dist.mode=geo"), roles(1, 1), status=2)
    assert "guard.enabled cannot go with dist.mode = geo" in "".join(logged)
