"""Each kind of feature against its definition, computed in pandas over all earlier rows."""

import numpy as np
import pandas as pd
import pytest
from feature_logs import DELAY, FEATURES, JOB, TIMES, click_log, featured
from program import write
from texts import lines_of


def weights(earlier, now, half_life):
    return 0.5 ** ((now - earlier["at"]) / half_life)


def rate(known, own, now, half_life=np.inf):
    everyone, weighted = weights(known, now, half_life), weights(own, now, half_life)
    prior = ((everyone * known["click"]).sum() + 0.5) / (everyone.sum() + 1)
    return ((weighted * own["click"]).sum() + 10 * prior) / (weighted.sum() + 10)


def expected_features(frame, index, delay):
    row, earlier = frame.iloc[index], frame.iloc[:index]
    now, has_user = row["at"], pd.notna(row["user"])
    known = earlier[earlier["at"] + delay <= now]
    with_keys = known[known["user"].notna() & (known["tags"].map(len) > 0)]
    pairs = with_keys[with_keys["user"] == row["user"]].explode("tags")
    taste = rate(with_keys, pairs[pairs["tags"].isin(row["tags"])], now, 7200)
    moment = pd.to_datetime(now, unit="s")
    return {
        "seen": (earlier["user"] == row["user"]).sum() if has_user else None,
        "lately": weights(earlier[earlier["item"] == row["item"]], now, 3600).sum(),
        "item_rate": rate(known, known[known["item"] == row["item"]], now),
        "taste": taste if has_user and row["tags"] else None,
        "liked": list(known[(known["user"] == row["user"]) & (known["click"] == 1)]["item"][-3:]),
        "hour": str(moment.hour),
        "day": str(moment.weekday()),
    }


@pytest.mark.parametrize("delay", [0, DELAY])
def test_features_equal_pandas(delay):
    rows = click_log(500)
    write("log", lines_of(rows))
    frame = pd.DataFrame(rows)
    found = featured(f"features.delay={delay}s", config=JOB + FEATURES + TIMES)
    assert len(found) == len(rows)
    for index, example in enumerate(found):
        for name, value in expected_features(frame, index, delay).items():
            wanted = pytest.approx(value, rel=1e-6) if isinstance(value, float) else value
            assert example[name] == wanted, (index, name)


def test_lookups_equal_a_merge():
    rows = click_log(200)
    items = pd.DataFrame(
        {"item": [f"i{i}" for i in range(15)], "price": np.arange(15) / 4, "shop": list("xyz") * 5}
    )
    shops = pd.DataFrame({"shop": ["x", "y"], "city": ["Lima", "Oslo"]})
    write("log", lines_of(rows))
    items.to_csv("items.csv", index=False)
    shops.to_json("shops.json", orient="records")
    fields = "city = category\nprice = number\nshop = ignore\n"
    found = featured(config=f"{JOB}{fields}[lookups]\nitem = items.csv\nshop = shops.json\n")
    merged = pd.DataFrame(rows).merge(items, how="left").merge(shops, how="left")
    for name in ("price", "city"):
        assert [row[name] for row in found] == [v if pd.notna(v) else None for v in merged[name]]
