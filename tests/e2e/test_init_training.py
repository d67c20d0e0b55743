"""What `pipeline init` proposes for training: early stopping, and features."""

import itertools
import math

import pytest
from guesses import guess, rows_of, table
from program import run, summary, write

RATES = {"features.user_rate": "rate(user)", "features.item_rate": "rate(item)"}


def log_of(count, step=600, ids=150, rarity=0):
    """Rows that are `step` seconds apart, whose label depends on both ids."""
    times = itertools.count(1_700_000_000, step)

    def make(chance):
        user, item = chance.randrange(ids), chance.randrange(ids)
        click = chance.random() < 1 / (1 + math.exp(rarity + 2 - user % 3 - item % 3))
        cells = f"u{user}", f"i{item}", f"s{chance.randrange(5)}", next(times), int(click)
        return dict(zip(["user", "item", "site", "time", "click"], cells, strict=True))

    return rows_of(make, count)


def without_time(rows):
    return [{name: cell for name, cell in row.items() if name != "time"} for row in rows]


def measured_on(rows, *settings):
    done = run("-c", "job.conf", "--fresh", f"data.test={write('test', table(rows))}", *settings)
    assert "warning" not in done.stderr
    return summary("out/data")["test"]


def test_a_small_table_stops_early_and_fits_better_than_one_pass():
    def make(chance):
        user, item = chance.randrange(8), chance.randrange(8)
        click = chance.random() < (0.8 if (user + item) % 2 else 0.2)
        return {"user": f"u{user}", "item": f"i{item}", "click": int(click)}

    rows = rows_of(make, 8000)
    config = guess(table(rows[:6000]))
    assert (config["data.dev_share"], config["train.patience"]) == ("0.1", "3")
    stopped = measured_on(rows[6000:])
    assert summary("out/data")["examples"] < 5400 * int(config["train.epochs"]) * 0.9
    once = measured_on(rows[6000:], "train.epochs=1", "train.patience=", "data.dev_share=")
    assert stopped["loss"] < once["loss"] - 0.05


def test_dev_inputs_take_the_place_of_the_share():
    rows = log_of(1500)
    dev = f"data.dev={write('dev', table(rows[1200:]))}"
    config = guess(table(rows[:1200]), dev)
    assert (config["data.dev_share"], config["train.patience"]) == (None, "3")
    guess(table(rows[:1200]))
    assert "takes the place of the file's data.dev_share" in run("-c", "job.conf", dev).stderr
    assert summary("out/data")["dev"]["examples"] == 300


@pytest.mark.parametrize(
    ("count", "rarity", "settings"),
    [(900, 0, []), (3000, 5, []), (51_000, 0, []), (3000, 0, ["train.epochs=2"])],
    ids=["tiny", "few clicks", "large", "epochs given"],
)
def test_other_tables_hold_nothing_out(count, rarity, settings):
    config = guess(table(log_of(count, rarity=rarity)), *settings)
    assert (config["data.dev_share"], config["train.patience"]) == (None, None)


def test_numbers_get_quantiles_unless_there_are_rates():
    rows = log_of(1000)
    assert guess(table(without_time(rows)))["model.quantiles"] is None
    priced = [row | {"price": number % 97 + 0.5} for number, row in enumerate(rows)]
    assert guess(table(without_time(priced)))["model.quantiles"] == "32"
    assert guess(table(priced))["model.quantiles"] is None


def test_ids_and_a_time_get_rates_and_the_hour():
    rows = log_of(4000)
    config = guess(table(rows[:3000]))
    assert {name: config[name] for name in RATES} == RATES
    assert (config["features.time_hour"], config["features.site_rate"]) == ("hour(time)", None)
    assert measured_on(rows[3000:])["auc"] > 0.68
    assert guess(table(log_of(3000, step=1)))["features.time_hour"] is None


def test_rows_out_of_time_order_get_a_warning_and_no_rates():
    config = guess(table(sorted(log_of(3000), key=lambda row: row["user"])))
    assert "the rows are not in order of time" in config.log
    assert "\n# user_rate = rate(user)" in config.text
    assert [config[name] for name in RATES] == [None, None]


def test_a_feature_gets_a_name_that_no_column_has():
    config = guess(table([row | {"user_rate": row["site"]} for row in log_of(1000)]))
    assert config["features.user_rate_"] == "rate(user)"


@pytest.mark.parametrize(
    "rows",
    [
        without_time(log_of(2000)),
        log_of(2000, step=0),
        log_of(2000, ids=20),
        log_of(2000, ids=9000),
    ],
    ids=["no time", "one time", "few ids", "ids that do not recur"],
)
def test_no_features_where_they_would_not_help(rows):
    assert "[features]" not in guess(table(rows)).text
