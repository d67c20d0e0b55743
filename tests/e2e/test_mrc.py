"""Reading comprehension: its inputs, windows, ERNIE-Doc's memory, and the answers' scores."""

import gzip
import json
import random
from itertools import product
from pathlib import Path

import pytest
from cases import slow_cases
from peak_memory import measure_peak_megabytes, unsanitized
from program import run, summary, write
from texts import CONFIGS, judge, lines_of, objects, text_job, train_text, windows

ORIGINAL = [
    "model.parity=true",
    "data.max_seq_len=512",
    "data.doc_stride=128",
    "data.max_query_length=64",
]


def question(context, answer=None, offset=None, name="q"):
    answers = (
        [{"text": answer, "answer_start": context.find(answer) if offset is None else offset}]
        if answer
        else []
    )
    return {"id": name, "question": "what", "context": context, "answers": answers}


def counts(kind, *settings):
    return json.loads(run("inspect", *text_job(kind, *settings), "-n", 0).stdout)


def test_squad_and_json_lines_give_the_same_windows():
    records = [question('é {"x"} \\ y', "y"), question("a b", None), question("a b", "b")]
    paragraphs = [
        {"qas": [{k: v for k, v in r.items() if k != "context"}], "context": r["context"]}
        for r in records
    ]
    squad = {
        "version": "v2.0",
        "data": [
            {"title": "paragraphs", "paragraphs": paragraphs[:1]},
            {"paragraphs": paragraphs[1:]},
        ],
    }
    spellings = (
        lines_of(records),
        json.dumps(squad),
        json.dumps(squad, indent=2, ensure_ascii=False),
        json.dumps(records, indent=1),
        json.dumps(squad["data"]),
        json.dumps([{"paragraphs": ["a"] * i, **record} for i, record in enumerate(records)]),
        "".join(json.dumps(record, indent=1) for record in records),
    )
    found = [windows("mrc", f"data.train={write('data', text)}") for text in spellings]
    assert [(w["tokens"][w["start"]], w["end"]) for w in found[0]] == [
        ("y", 10),
        ("[CLS]", 0),
        ("b", 4),
    ]
    assert all(each == found[0] for each in found)


@pytest.mark.parametrize("seed", range(6))
def test_every_token_is_in_a_window_and_every_label_is_the_answer(seed):
    chance = random.Random(seed)
    words = [f"w{i}" for i in range(chance.randint(1, 90))]
    first = chance.randrange(len(words))
    answer = words[first : first + 2]
    write("data", lines_of([question(" ".join(words), " ".join(answer))]))
    size, stride = chance.randint(9, 30), chance.randint(1, 40)
    found = windows(
        "mrc",
        "data.train=data",
        f"data.max_seq_len={size}",
        f"data.doc_stride={stride}",
        "data.max_query_length=2",
    )
    assert {token for window in found for token in window["tokens"][3:-1]} == set(words)
    for window in found:
        whole = set(answer) <= set(window["tokens"])
        assert len(window["ids"]) <= size and window["tokens"][
            window["start"] : window["end"] + 1
        ] == (answer if whole else ["[CLS]"])


def test_wrong_offsets_are_repaired_or_skipped_by_id():
    far = "x " * 200 + "cat"
    write(
        "data",
        lines_of(
            [
                question("a cat", "cat", 0, "near"),
                question(far, "cat", 0, "far"),
                question(far, "cat"),
            ]
        ),
    )
    settings = ["data.train=data", "data.max_seq_len=24", "data.max_query_length=4"]
    log = train_text("mrc", *settings).stderr
    assert (
        "question near: its answer is not at its offset, but was found" in log
        and "question far" in log
    )
    assert "83.3% of the windows had no answer" in log
    assert [
        counts("mrc", *settings, "data.answerless=0")[key]
        for key in ("repaired", "dropped", "windows")
    ] == [1, 1, 2]


def test_a_document_stays_in_one_batch_lane():
    sizes = {"a": 3, "b": 1, "c": 2, "d": 1, "e": 4}
    write(
        "data",
        lines_of(
            question(" ".join(f"{name}{i // 4}" for i in range(4 * size)))
            for name, size in sizes.items()
        ),
    )
    settings = [
        "data.train=data",
        "train.batch_size=2",
        "data.max_seq_len=8",
        "data.doc_stride=4",
        "data.max_query_length=1",
    ]
    assert [(w["step"], w["lane"], w["tokens"][1]) for w in windows("ernie_doc", *settings)] == [
        (1, 0, "a0"),
        (1, 1, "b0"),
        (2, 0, "a1"),
        (2, 1, "c0"),
        (3, 0, "a2"),
        (3, 1, "c1"),
        (4, 0, "d0"),
        (4, 1, "e0"),
        (5, 1, "e1"),
        (6, 1, "e2"),
        (7, 1, "e3"),
    ]
    twice = [
        (w["tokens"][1], w.get("weight", 1))
        for w in windows("ernie_doc", *settings, "train.repeat_input=true")
        if "c" in w["tokens"][1]
    ]
    assert twice == [("c0", 0), ("c1", 0), ("c0", 1), ("c1", 1)]


@pytest.mark.no_asan
def test_parity_mode_gives_the_counts_of_ernie_docs_own_reader(data):
    settings = [*ORIGINAL, f"model.tokenizer={data}/text/vocab/ernie-doc-base-zh"]
    trial = f"data.train={data}/text/cmrc2018/trial.json.gz"
    found = counts("ernie_doc", *settings, trial)
    assert [found[key] for key in ("records", "dropped", "windows", "answerless", "tokens")] == [
        1002,
        5,
        1735,
        479,
        784630,
    ]
    first = windows("ernie_doc", *settings, trial, count=1)[0]
    assert (first["ids"][:5], first["ids"][381:386], first["start"], first["end"]) == (
        [1, 168, 37, 56, 1469],
        [614, 356, 12045, 2, 0],
        120,
        121,
    )
    dev = json.loads(gzip.decompress((data / "text/cmrc2018/dev.json.gz").read_bytes()))["data"]
    write(
        "dev",
        lines_of(
            {"question": q["question"], "context": p["context"]}
            for a in dev
            for p in a["paragraphs"]
            for q in p["qas"]
        ),
    )
    found = counts("ernie_doc", *settings, "data.train=dev")
    assert [found[key] for key in ("records", "windows", "tokens")] == [3219, 5514, 2477098]


@pytest.mark.parametrize(
    ("system", "questions", "figures"),
    [
        ("v1.1-bert-ensemble", "dev-v1.1", [86.2062, 92.1956]),
        ("v1.1-logistic-regression", "dev-v1.1", [40.1419, 50.9815]),
        ("v2.0-bert-single", "dev-v2.0.rebuilt", [78.7417, 81.7753]),
    ],
)
def test_the_scorer_gives_the_known_em_and_f1_of_squad_predictions(
    data, system, questions, figures
):
    given, squad = (
        json.loads(gzip.decompress((data / f"text/squad/{name}.json.gz").read_bytes()))
        for name in (f"predictions/{system}", questions)
    )
    asked = [
        q
        for article in squad["data"]
        for paragraph in article["paragraphs"]
        for q in paragraph["qas"]
    ]
    sums = judge(
        "en",
        (
            [given[q["id"]], *(answer["text"] for answer in q["answers"])]
            for q in asked
            if q["id"] in given
        ),
    )
    assert [100 * each / len(asked) for each in sums] == pytest.approx(figures, abs=1e-4)


def test_an_answer_is_a_slice_of_the_context_or_nothing():
    contexts = [
        f"{'😀 É' * (i % 5)} 猫  {'Café' if i % 3 else 'dog'}. {'and so on ' * (i % 4)}"
        for i in range(900)
    ]
    records = [
        question(context, "Café" * ("Café" in context), name=str(i))
        for i, context in enumerate(contexts)
    ]
    write("data", lines_of(records))
    write("dev", lines_of(records[:30]))
    train_text(
        "mrc",
        "data.train=data",
        "data.dev=dev",
        "train.learning_rate=0.01",
        "data.max_seq_len=12",
        "data.doc_stride=3",
        "data.max_query_length=1",
        "answer.null_threshold=0",
    )
    assert summary()["dev"]["exact_match"] == summary()["dev"]["f1"] == 100
    answers = objects(run("predict", "out", "dev").stdout)
    for record, answer in zip(records, answers, strict=False):
        assert (
            answer["text"]
            == record["context"][answer["start"] : answer["end"]]
            == "Café" * len(record["answers"])
        )
    assert json.loads(Path("out/dev_predictions.json").read_text()) == {
        answer["id"]: answer["text"] for answer in answers
    }
    spans = json.loads(Path("out/dev_nbest_predictions.json").read_text())["1"]
    assert sum(span["probability"] for span in spans) == pytest.approx(1) and len(
        {span["text"] for span in spans}
    ) == len(spans)
    assert all(
        answer["text"]
        for answer in objects(run("predict", "out", "dev", "answer.null_threshold=").stdout)
    )


def test_an_answer_does_not_depend_on_the_other_documents():
    train_text("ernie_doc", "train.learning_rate=0.01")
    text = lines_of(
        question(" ".join(["fire", "cat", "red"] * (7 * i + 1)), name=str(i)) for i in range(12)
    )
    backwards = "".join(reversed(text.splitlines(keepends=True)))
    assert (
        objects(run("predict", "out", stdin=text).stdout)
        == objects(run("predict", "out", "train.batch_size=2", stdin=backwards).stdout)[::-1]
    )


# Where the clue lies, more settings, and whether the model can find the answer.
CLUE_TASKS = {
    "earlier clue": ("before", [], True),
    "earlier clue, no memory": ("before", ["model.memory=0"], False),
    "later clue": ("after", [], False),
    "later clue, read twice": ("after", ["train.repeat_input=true"], True),
}


@pytest.mark.quality
@unsanitized
@pytest.mark.parametrize(
    ("task", "seed"),
    slow_cases(
        product(CLUE_TASKS, [1, 2, 3]),
        sample=["earlier clue-1"],
    ),
)
def test_memory_finds_an_earlier_clue_and_repeat_input_finds_a_later_one(task, seed):
    """A narrower network, or a higher learning rate, stalls under some seeds."""
    clue, settings, is_solved = CLUE_TASKS[task]
    inputs = f"data.train=synth:12000,{clue}=12", f"data.dev=synth:300,{clue}=12,seed=2"
    sizes = (
        "data.max_seq_len=16",
        "data.doc_stride=10",
        "model.memory=16",
        "model.width=64",
        "model.feed_forward=64",
        "model.dropout=0",
        "train.learning_rate=0.001",
        "job.threads=1",
    )
    usual = "job.output=out", "job.device=cpu", f"job.seed={seed}"
    run("-c", CONFIGS["ernie_doc"], *usual, *inputs, *sizes, *settings)
    if is_solved:
        assert summary()["dev"]["exact_match"] > 90
    else:
        assert summary()["dev"]["exact_match"] < 35


def peak_megabytes(kind, *settings):
    return measure_peak_megabytes(*text_job(kind, *settings, "train.max_steps=3", "--fresh"))


@unsanitized
def test_recomputing_halves_the_activations_and_long_documents_add_none():
    settings = [
        "model.layers=8",
        "model.width=64",
        "model.feed_forward=256",
        "data.max_seq_len=256",
        "data.doc_stride=250",
        "train.batch_size=8",
    ]
    rest = peak_megabytes("ernie_doc", *settings, "data.train=synth:8,before=1")
    whole = peak_megabytes("ernie_doc", *settings, "data.train=synth:8,before=800")
    assert (
        peak_megabytes(
            "ernie_doc", *settings, "data.train=synth:8,before=800", "train.recompute=true"
        )
        - rest
        < (whole - rest) / 2
    )
    assert peak_megabytes("ernie_doc", *settings, "data.train=synth:8,before=8000") < 1.1 * whole


def test_answers_under_other_keys_are_read_or_their_absence_is_logged():
    record = {"question": "who", "context": "the cat sat"}
    spellings = [
        {"answers": [{"text": "cat", "answer_start": 4}]},
        {"answer": {"text": "cat", "answer_start": 4}},
        {"answer_text": "cat"},
    ]
    usual, *others = (
        windows("mrc", f"data.train={write('data', json.dumps(record | more))}")
        for more in spellings
    )
    assert others == [usual] * 2
    write("data", json.dumps(record | {"reply": "cat"}))
    assert "no question has had an answer" in train_text("mrc", "data.train=data").stderr
