"""What `pipeline init` guesses for click logs: the label, the roles, and leaks."""

import json
import math
import random
import resource
import time

import pytest
from guesses import counts, guess, refusal, rows_of, sentence, table
from program import run, summary
from texts import lines_of

GENRES = ["jazz", "rock", "folk", "punk", "soul", "film noir"]


def with_column(name, make, count=300):
    """A click log with one more column."""
    return rows_of(
        lambda r: {"click": r.randrange(2), "site": f"s{r.randrange(9)}", name: make(r)}, count
    )


def ids(rng, between, fewest=1):
    return between.join(str(rng.randrange(10**6)) for _ in range(rng.randint(fewest, 5)))


def genres(rng):
    return rng.sample(GENRES, rng.randint(1, 3))


def vector(rng, between):
    return between.join(f"{rng.gauss(0, 1):.3f}" for _ in range(4))


def date(rng, pattern):
    return time.strftime(pattern, time.gmtime(rng.randrange(15 * 10**8, 16 * 10**8)))


# A column's name, its cells, and its role.
COLUMNS = {
    "commas": ("x", lambda r: ids(r, ","), "categories ,"),
    "three digits": (
        "x",
        lambda r: ",".join(str(r.randint(100, 999)) for _ in "abc"),
        "categories ,",
    ),
    "carets": ("x", lambda r: ids(r, "^"), "categories ^"),
    "semicolons": ("x", lambda r: ids(r, ";"), "categories ;"),
    "bars": ("x", lambda r: "|".join(genres(r)), "categories |"),
    "spaces": ("x", lambda r: ids(r, " "), "categories"),
    "hive": ("x", lambda r: ids(r, "\2"), r"categories \x02"),
    "words and commas": ("x", lambda r: ", ".join(genres(r)), "categories ,"),
    "named tags": ("tags", lambda r: " ".join(r.sample(GENRES[:5], 3)), "categories"),
    "python": ("x", lambda r: str(genres(r)), "categories"),
    "numpy": ("x", lambda r: str(genres(r)).replace(",", ""), "categories"),
    "postgres": ("x", lambda r: f"{{{ids(r, ',')}}}", "categories"),
    "vector": ("x", lambda r: f"[{vector(r, ', ')}]", "numbers 4"),
    "bare vector": ("x", lambda r: vector(r, " "), "numbers 4"),
    "vector with commas": ("x", lambda r: vector(r, ","), "numbers 4 ,"),
    "token": ("x:token", lambda r: r.randrange(20), "category"),
    "token_seq": ("x:token_seq", lambda r: " ".join(r.sample(GENRES[:5], 3)), "categories"),
    "float_seq": ("x:float_seq", lambda r: f"{r.randrange(9)} {r.randrange(9)}", "numbers 2"),
    "float": ("slot:float", lambda r: r.randrange(20), "number"),
    "places": ("x", lambda r: r.choice(["Austin, TX", "Reno, NV", "New York, NY"]), "category"),
    "titles": ("title", lambda r: sentence(r, length=2) + ", " + sentence(r, length=5), "category"),
    "agents": ("x", lambda r: f"Mozilla/5.0 (X11; Linux x86_64; rv:{r.randrange(9)})", "category"),
    "phones": ("x", lambda r: f"555 {r.randint(100, 120)} {r.randint(1000, 1010)}", "category"),
    "thousands": ("price", lambda r: f"{r.randrange(10**8):,}.50", "number"),
    "decimal commas": ("x", lambda r: f"{r.randrange(99)},{r.randrange(99)}", "number"),
    "infinity": ("x", lambda r: r.choice([r.random()] * 20 + [math.inf, -math.inf]), "number"),
    "numpy ids": ("user_id", lambda r: f"{r.randrange(40):.18e}", "category"),
    **{
        name: (name, lambda r: r.randrange(20), "category")
        for name in ("categorical_2", "brand", "customer", "user", "itemid")
    },
    **{
        name: (name, lambda r: r.randrange(20), "number")
        for name in ("user_age", "item_price", "views_per_user")
    },
    "1997": ("timestamp", lambda r: 881250949 + r.randrange(10**7), "time"),
    "american": ("x", lambda r: date(r, "%-m/%-d/%Y %-I:%M:%S %p"), "time %m/%d/%Y %I:%M:%S %p"),
    "british": ("x", lambda r: date(r, "%d/%m/%Y"), "time %d/%m/%Y"),
    "month names": ("x", lambda r: date(r, "%b %d, %Y"), "time %b %d, %Y"),
}


@pytest.mark.parametrize("kind", COLUMNS)
def test_a_column_gets_its_role_and_no_warning(kind):
    name, make, role = COLUMNS[kind]
    found = guess(table(with_column(name, make)))
    assert (found["job.task"], found.roles(name), found.log) == ("ctr", [role], "")
    assert counts()["examples"] == 300


def test_dates_that_have_two_readings_get_a_warning():
    found = guess(
        table(with_column("day", lambda r: f"{r.randint(1, 12)}/{r.randint(1, 12)}/2020"))
    )
    assert found.roles("day") == ["time %m/%d/%Y"] and "%d/%m/%Y" in found.log


@pytest.mark.parametrize(
    ("yes", "no"),
    [("t", "f"), ("Y", "N"), ("click", "no_click"), ("ja", "nein"), ("2", "1"), ("paid", "unpaid")],
)
@pytest.mark.parametrize("rate", [0.2, 0.8])
def test_yes_is_positive_whichever_is_rarer(yes, no, rate):
    rows = rows_of(
        lambda r: {"item": f"i{r.randrange(9)}", "label": yes if r.random() < rate else no}
    )
    found = guess(table(rows))
    assert (found["fields.label"], found["data.negative_label"]) == (f"label {yes}", no)
    assert counts()["positives"] == sum(row["label"] == yes for row in rows)


@pytest.mark.parametrize("value", ["> 50", "a, b", "it's #1", "${HOME}"])
def test_a_labels_value_stays_text(value):
    rows = rows_of(lambda r: {"item": r.choice("abc"), "label": r.choice([value, *["x # y"] * 3])})
    guess(table(rows))
    assert counts()["positives"] == sum(row["label"] == value for row in rows)


def ratings(rng):
    return {"user": rng.randrange(30), "movie": rng.randrange(30), "rating": rng.randint(1, 5)}


@pytest.mark.parametrize("flags", [[], ["--label", "rating"]])
def test_ratings_get_a_threshold_and_a_warning(flags):
    rows = rows_of(lambda r: ratings(r) | {"gender": r.choice("MF"), "is_weekend": r.randrange(2)})
    found = guess(table(rows), *flags)
    assert found.roles("rating", "gender") == ["label >= 4", "category"] and ">= 4" in found.log
    assert counts()["positives"] == sum(row["rating"] >= 4 for row in rows)


def test_movielens_needs_no_header():
    rows = rows_of(lambda r: ratings(r) | {"at": 881250949 + r.randrange(10**7)})
    found = guess(table(rows, header=False).replace(",", "::"))
    assert found.roles(*(f"column{n}" for n in "1234")) == ["category"] * 2 + ["label >= 4", "time"]


def test_counts_of_clicks_are_positive_above_zero():
    rows = rows_of(
        lambda r: {"ad": r.choice("abc"), "sex": r.randrange(2), "clicks": r.randrange(4)}
    )
    found = guess(table(rows))
    assert found["fields.clicks"] == "label > 0" and "> 0" in found.log
    assert counts()["positives"] == sum(row["clicks"] > 0 for row in rows)


def test_an_attribute_is_the_label_only_with_a_warning():
    rows = rows_of(lambda r: {"channel": r.choice(["web", "app"]), "item": r.choice("abc")})
    assert "taking channel as the label" in guess(table(rows)).log
    found = guess(table([row | {"verdict": "ab"[n % 3 > 0]} for n, row in enumerate(rows)]))
    assert (found.roles("channel", "verdict"), found.log) == (["category", "label a"], "")


def test_records_without_a_label_are_skipped_with_a_warning():
    rows = rows_of(lambda r: {"item": r.choice("abc"), "click": r.choice([0, 1, 0, ""])})
    found = guess(table(rows))
    assert found["data.unlabelled"] == "skip" and "have no label" in found.log
    assert counts()["examples"] == sum(row["click"] != "" for row in rows)


def test_a_stray_value_does_not_hide_the_label():
    rows = with_column("sex", lambda r: r.choice("MF"))
    rows[7]["click"] = "#REF!"
    found = guess(table(rows))
    assert found.roles("click", "sex") == ["label", "category"] and '"#REF!"' in found.log


def test_without_a_label_the_columns_and_the_split_are_shown():
    rows = rows_of(lambda r: {"user": f"U{r.randrange(9)}", "shown": f"N{r.randrange(9)}-1 N3-0"})
    message = refusal(table(rows, delimiter="\t"))
    assert f"shown [{rows[0]['shown']}]" in message and '"tab"' in message
    assert all(hint in message for hint in ("--label", "data.separator", "data.pipe_command"))


def leaky(rng):
    click = rng.random() < 0.2
    return {
        "click": int(click),
        "site": rng.choice("abc"),
        "is_new": rng.randrange(2),
        "rare": int(rng.random() < 0.002),
        "converted": int(click and rng.random() < 0.2),
        "dwell_time": rng.randrange(1, 99) if click else "",
        "click_time": "2024-03-01 10:00:00" if click else "",
        "coupon": "X" if click and rng.random() < 0.3 else "",
        "seconds": rng.gauss(3 * click, 1),
        "propensity_score": rng.random(),
        "predicted_ctr": rng.random(),
    }


def test_leaking_columns_are_reported_and_the_certain_ones_ignored():
    found = guess(table(rows_of(leaky, 2000)))
    certain = ["converted", "dwell_time", "click_time", "propensity_score", "predicted_ctr"]
    reported = {line.split()[1] for line in found.log.splitlines() if "leak" in line}
    assert reported == {*certain, "coupon", "seconds"}
    assert found.roles(*certain, "coupon", "seconds") == ["ignore"] * 5 + ["category", "number"]


def event(rng):
    return {"user_id": rng.randrange(30), "price": rng.random(), "clicked": rng.randrange(2)}


def change(rng):
    deletes = rng.random() < 0.3
    return {
        "before": event(rng) if deletes else None,
        "after": None if deletes else event(rng),
        "source": {"db": "shop", "snapshot": rng.random() < 0.5, "lsn": rng.randrange(10**9)},
        "op": "d" if deletes else "c",
    }


SCHEMA = {"type": "struct", "fields": [{"field": "a", "optional": True}, {"optional": False}]}
ENVELOPES = {
    "payload.": lambda r: {"schema": SCHEMA, "payload": event(r)},
    "after.": change,
    "payload.after.": lambda r: {"schema": SCHEMA, "payload": change(r)},
}


@pytest.mark.parametrize("prefix", ENVELOPES)
def test_only_the_record_within_an_envelope_is_used(prefix):
    rows = rows_of(ENVELOPES[prefix])
    found = guess(lines_of(rows))
    used = [
        line.split()[0]
        for line in found.text.split("[fields]\n")[1].split("\n\n")[0].split("\n")
        if "= ignore" not in line
    ]
    assert (used, found.log) == ([prefix + name for name in ("user_id", "price", "clicked")], "")
    assert counts()["examples"] == sum('"op": "d"' not in json.dumps(row) for row in rows)


def test_lists_of_objects_and_objects_that_may_be_null():
    def make(rng):
        params = [{"key": rng.choice("abc"), "value": {"id": rng.randrange(9)}} for _ in "ab"]
        return {
            "click": rng.randrange(2),
            "geo": rng.choice([None, {"city": "Rome"}]),
            "params": params,
        }

    found = guess(lines_of(rows_of(make)))
    assert found.roles("geo", "geo.city", "params.key") == [None, "category", "categories"]
    assert (found.log, counts()["examples"]) == ("", 300)


def test_a_list_that_holds_the_labels_is_exploded():
    found = guess(
        lines_of(rows_of(lambda r: {"page": r.choice("abc"), "items": [event(r), event(r)]}))
    )
    assert (found["data.explode"], found["fields.items.clicked"]) == ("items", "label")
    assert (found["fields.items.price"], counts()["examples"]) == ("number", 600)


def libsvm(head):
    return "".join(rows_of(lambda r: f"{head(r)} {r.randint(1, 9)}:1 {r.randint(10, 19)}:0.5\n"))


def test_libsvm_with_labels_one_and_two():
    content = libsvm(lambda r: r.choice("122"))
    found = guess(content)
    assert (found["fields.label"], found["data.negative_label"]) == ("label 2", "1")
    assert counts()["positives"] == sum(line[0] == "2" for line in content.splitlines())


def test_libsvm_with_weights():
    found = guess(libsvm(lambda r: f"{r.randrange(2)}:2.5"))
    assert (found["fields.label"], found["model.bucket_values"]) == ("label", None)
    assert json.loads(run("inspect", "-c", "job.conf", "-n", 1).stdout)["(weight)"] == 2.5


def test_libsvm_with_queries_and_grades():
    found = guess(libsvm(lambda r: f"{r.randrange(3)} qid:{r.randrange(9)}"))
    assert (found.roles("label", "qid"), counts()["examples"]) == (["label > 0", "group"], 300)


def test_libsvm_with_many_classes_is_refused_until_the_label_is_given():
    content = libsvm(lambda r: r.randrange(9))
    assert "fields.label=label >=" in refusal(content)
    assert guess(content, "fields.label=label >= 3")["fields.label"] == "label >= 3"


@pytest.mark.parametrize("line", ["{} |n views:{} price:{} |c u{}\n", "{} 1:{} 2:{} 1{}:1\n"])
def test_raw_values_of_very_different_sizes_train_nearly_to_the_best_loss(line):
    rng, lines, best = random.Random(3), [], 0
    for _ in range(4000):
        views, price = int(10 ** rng.uniform(1, 6)), rng.randint(1, 500)
        chance = 1 / (1 + math.exp(3.5 - math.log10(views) + (price - 250) / 150))
        best -= (chance * math.log(chance) + (1 - chance) * math.log(1 - chance)) / 4000
        lines.append(
            line.format(1 if rng.random() < chance else -1, views, price, rng.randrange(9))
        )
    assert guess("".join(lines))["model.bucket_values"] == "true"
    run("-c", "job.conf", "job.output=out", "job.device=cpu", "data.dev_share=0.3")
    assert summary()["dev"]["loss"] < best + 0.04 < math.log(2) - 0.1


@pytest.mark.no_asan
def test_the_time_is_linear_in_the_columns():
    def seconds(columns):
        rows = rows_of(
            lambda r: (
                {"click": r.randrange(2)} | {f"f{n}": r.choice("abc") for n in range(columns)}
            ),
            60,
        )
        before = resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime
        guess(table(rows))
        return resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime - before

    assert seconds(8000) < 20 * seconds(1000) + 0.5
