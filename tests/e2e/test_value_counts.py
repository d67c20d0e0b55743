"""Every value is used, or is counted where the user sees it."""

import json
import random

import pytest
from killing import kill_repeatedly
from launchers import mpirun, needs_mpi
from program import run, summary, write
from texts import evaluate, lines_of, text_job

FIELDS = """[job]
device = cpu
output = out
[data]
train = input
[fields]
click = label
price = number
user = category
tags = categories
"""


def counts(used=0, missing=0, cut=0, unreadable=0, **others):
    return {"used": used, "missing": missing, "cut": cut, "unreadable": unreadable, **others}


def inspected(content, *settings, fields=FIELDS, status=0):
    write("input", content)
    result = run("inspect", "-c", write("job.conf", fields), "-n", 0, *settings, status=status)
    return result.stderr if status else (json.loads(result.stdout), result.stderr)


def random_log(rows):
    """Records with every kind of gap, and the counts that they should give."""
    chance = random.Random(5)
    records = [
        {
            "click": chance.choice([0, 1, 1, 0, None]),
            "price": chance.choice([1.5, 20, None, "inf"]),
            "user": chance.choice(["a", "b", None]),
            "tags": chance.sample("wxyz", chance.randrange(3)),
        }
        for _ in range(rows)
    ]
    kept = [record for record in records if record["click"] is not None]
    prices, users, tags = ([record[key] for record in kept] for key in ("price", "user", "tags"))
    lost = prices.count(None) + prices.count("inf")
    return lines_of(records), {
        "click": counts(len(kept), rows - len(kept)),
        "price": counts(len(kept) - lost, lost, unreadable=prices.count("inf")),
        "user": counts(len(kept) - users.count(None), users.count(None)),
        "tags": counts(sum(map(len, tags)), tags.count([])),
    }


def test_inspect_the_log_and_the_summary_count_each_fields_values():
    content, expected = random_log(500)
    found, _ = inspected(content, "data.unlabelled=skip")
    assert found["values"] == expected
    assert found["unlabelled_records"] == expected["click"]["missing"]
    log = run("-c", "job.conf", "data.unlabelled=skip").stderr
    assert (
        "  price: {used} used, {missing} missing, {unreadable} unreadable\n".format(
            **expected["price"]
        )
        in log
    )
    assert summary()["values"] == expected


def test_the_counts_are_shown_early_in_training():
    inspected(random_log(40000)[0], "data.unlabelled=skip")
    log = run("-c", "job.conf", "data.unlabelled=skip", "model.type=linear").stderr
    assert log.count("the values of the first") == 1 and "the values of the first 10" in log


@pytest.mark.kills
@pytest.mark.parametrize("shuffle", ["false", "true"])
def test_kills_change_no_count(shuffle):
    content, expected = random_log(6000)
    inspected(content, "data.unlabelled=skip")
    job = ["-c", "job.conf", "data.unlabelled=skip", "train.batch_size=4", "model.type=linear"]
    kill_repeatedly([*job, f"train.shuffle={shuffle}"], 4)
    run(*job, f"train.shuffle={shuffle}")
    assert summary()["values"] == expected
    assert summary()["unlabelled_records"] == expected["click"]["missing"]


@pytest.mark.distributed
@pytest.mark.parametrize("shard", ["rows", "splits"])
@needs_mpi
def test_two_ranks_count_each_value_once(shard):
    content, expected = random_log(400)
    lines = content.splitlines(keepends=True)
    for part in range(4):
        write(f"parts/{part}", "".join(lines[part::4]))
    job = ["-c", write("job.conf", FIELDS), "data.train=parts", "data.unlabelled=skip"]
    mpirun(2, [*job, f"data.shard={shard}"])
    assert summary()["values"] == expected
    assert summary()["unlabelled_records"] == expected["click"]["missing"]


def test_a_bad_record_counts_against_its_field():
    found, _ = inspected("1,2,a,b\n0,two,a,b\n", "data.max_bad=1")
    assert found["values"]["price"] == counts(1, unreadable=1)


def test_a_list_of_labels_is_not_one_example():
    record = {"items": [{"user": 1, "click": 1}, {"user": 2, "click": 0}]}
    fields = FIELDS.replace("click =", "items.click =").replace("user =", "items.user =")
    message = inspected(lines_of([record]), fields=fields, status=1)
    assert "field items.click: it has more than one value" in message


def test_several_values_for_one_category_and_a_field_without_values_are_warned_of():
    found, log = inspected(lines_of([{"click": 1, "user": [1, 50, 3], "prize": 2, "tags": "a"}]))
    assert found["values"]["user"] == counts(3, extra=2)
    assert "warning: field user is one category, and had 2 further values" in log
    assert "warning: field price has had no value" in log and 'ignoring "prize"' in log


def test_text_that_is_not_utf8_is_counted():
    found, log = inspected("1,2,北京,b\n0,3,上海,b\n".encode("gbk"))
    assert found["values"]["user"] == counts(2, not_utf8=2) and "data.encoding" in log


def test_texts_that_are_cut_and_keys_that_are_unused_are_shown():
    records = [{"text": "a b " * (i + 1), "label": i % 2, "passage": "c"} for i in range(10)]
    job = text_job("classify", f"data.train={write('input', lines_of(records))}")
    shown = run("inspect", *job, "data.max_seq_len=16", "-n", 0)
    assert json.loads(shown.stdout)["values"] == {"text": counts(10, cut=3), "label": counts(10)}
    assert shown.stderr.count('ignoring "passage"') == 1


NAMED = FIELDS.replace("click = label", "click = label sold")


def labelled(*labels):
    return "".join(f"{label},1,a,b\n" for label in labels)


def test_a_third_label_is_an_error_if_the_config_names_both():
    content = labelled("sold", "kept", "SOLD", "lost")
    message = inspected(content, "data.negative_label=kept", fields=NAMED, status=1)
    assert 'input:4: field click: "lost" is neither' in message


def test_a_third_label_is_otherwise_a_counted_warning():
    found, log = inspected(labelled("sold", "kept", "kept", "kept", "lost", "lost"), fields=NAMED)
    assert found["values"]["click"]["negatives"] == {"kept": 3, "lost": 2}
    assert 'besides "kept", 2 labels are taken as negative' in log


@pytest.mark.parametrize("names_both", [False, True])
def test_eval_notices_a_label_that_training_never_saw(names_both):
    inspected(labelled("sold", "kept") * 5, fields=NAMED)
    run("-c", "job.conf", *["data.negative_label=kept"] * names_both)
    later = write("later", labelled("Sold", "kept", "bought", "bought"))
    result = run("eval", "out", later, status=int(names_both))
    if names_both:
        assert '"bought" is neither' in result.stderr
    else:
        assert '2 records have the label "bought", which training never saw' in result.stderr
        assert json.loads(result.stdout)["unseen_labels"] == 2
    assert "unseen_labels" not in evaluate("out", "input")


@pytest.mark.parametrize(
    ("role", "labels", "positives"),
    [
        ("label t", ["t", "true", "TRUE", "f", "false"], 3),
        ("label yes", ["Y", "true", "1", "no"], 3),
        ("label 'yes, text me'", ['"yes, text me"', "no"], 1),
        ("label F", ["F", "M"], 1),
        ("label >= 4", ["3.5", "4", "5.0", "1"], 2),
        ("label > 0", ["0", "12", "1"], 2),
        ('label ">= 4"', [">= 4", "5"], 1),
    ],
)
def test_a_named_label_matches_its_other_spellings(role, labels, positives):
    found, _ = inspected(labelled(*labels), fields=FIELDS.replace("= label", f"= {role}"))
    assert found["positives"] == positives


def test_a_classifier_skips_and_counts_rows_without_a_gold_label():
    labels = [0, 1, 2, -1, "-", None] * 3
    write("input", lines_of({"text": "a b", "label": label} for label in labels))
    log = run(*text_job("classify", "data.train=input", "data.unlabelled=skip")).stderr
    assert "3 classes: 0, 1, 2\n" in log
    assert (summary()["examples"], summary()["unlabelled_records"]) == (9, 9)
    assert evaluate("out", "input")["unlabelled_records"] == 9


def test_a_compared_label_that_is_no_number_gives_a_warning():
    fields = "[data]\ntrain = input\n[fields]\nspent = label >= 4\nuser = category\n"
    found, log = inspected("spent,user\n$5.00,a\n3,b\nfive,c\n", fields=fields)
    assert found["values"]["spent"]["negatives"] == {"five": 1}
    assert 'not numbers to compare with >= 4: "five" (1)' in log
