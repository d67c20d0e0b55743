"""The task embed. test_texts.py has what it shares with the other text tasks, and
tests/parity/test_embed.py compares it with sentence-transformers."""

import json
import math
import shutil
from pathlib import Path

import pytest
from cases import marked_cases
from emulation import ON_CUDA, needs_emulator
from hubs import hub
from program import Running, run, summary, weights, write
from sentence_models import edit, embeddings, foreign_model, list_modules, write_records
from text_matching import assert_matches_one_process, errors_against_one_process
from texts import evaluate, events, lines_of, objects, text_job, train_text, windows
from web import fetch, url_in

from tools.gpu.agreement import read_tensors

TEXTS = ["cat sees river", "dull bird", ""]


@pytest.fixture(scope="module")
def saved_start(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("start"))
        return foreign_model().resolve()


@pytest.fixture
def start(saved_start):
    return Path(shutil.copytree(saved_start, "start"))


@pytest.mark.no_asan
def test_in_batch_negatives_learn_to_match_translations():
    settings = ["data.train=synth:4000", "data.dev=synth:100,skip=4000", "train.batch_size=32"]
    train_text("embed", *settings, "train.learning_rate=0.01", "train.eval_every=5")
    first, best = events("dev")[0], max(event["mrr"] for event in events("dev"))
    assert first["mrr"] < 0.5 and summary()["dev"]["mrr"] == best > 0.8
    assert evaluate("out/model", "synth:100,skip=4000")["mrr"] == best


LOSSES = {
    "negatives": ["data.train=negatives", "train.smoothing=0.1"],
    "cosent": ["data.train=scores"],
    "mse": ["data.train=scores", "embed.loss=mse"],
    "lora": ["data.train=negatives", "model.lora_rank=2", "model.lora_dropout=0.2"],
}
DIVISIONS = {
    "pieces": ["train.accumulate=4", "train.recompute=true"],
    "ranks": ["--trainers", 2, "train.accumulate=2"],
    "servers": ["--trainers", 2, "dist.backend=ps", "train.accumulate=2"],
    "cuda": [*ON_CUDA, "train.accumulate=2"],
}
MARKED = {"ranks": pytest.mark.distributed, "servers": pytest.mark.distributed}
MARKED |= {"pieces": pytest.mark.distributed, "cuda": pytest.mark.cuda}
QUICK = {("negatives", "pieces"), ("negatives", "servers"), ("cosent", "ranks"), ("mse", "pieces")}


@pytest.mark.parametrize(
    ("loss", "division"),
    [
        pytest.param(
            loss,
            division,
            marks=[MARKED[division]]
            + [needs_emulator] * (division == "cuda")
            + [pytest.mark.slow] * ((loss, division) not in QUICK),
        )
        for loss in LOSSES
        for division in DIVISIONS
    ],
)
def test_the_loss_spans_the_whole_batch_however_it_is_divided(start, loss, division):
    """The last batch has one record, so the first trainer has none of it."""
    for kind in "negatives", "scores":
        write_records(kind, kind, count=55)
    settings = [*LOSSES[loss], f"model.init={start}", "model.layers=", "model.width="]
    assert_matches_one_process("embed", lambda job: run(*job, *DIVISIONS[division]), *settings)


@pytest.mark.distributed
def test_comparing_within_a_trainer_is_another_loss_and_splits_need_it():
    within = "--trainers", 2, "embed.compare_within=trainer"
    loss_error, weight_error = errors_against_one_process("embed", lambda job: run(*job, *within))
    assert loss_error > 0.1 and weight_error > 0.1
    splits = "data.shard=splits", "--fresh"
    refused = train_text("embed", *splits, "--trainers", 2, status=2)
    assert "embed.compare_within = trainer" in refused.stderr
    train_text("embed", *splits, *within)
    assert summary()["examples"] == 120


def test_an_export_has_the_trained_modules_and_starts_the_next_job(start):
    train_text("embed", f"model.init={start}", "train.learning_rate=0.01", "train.save_every=7")
    dense = read_tensors(Path("out/model/2_Dense/model.safetensors"))
    assert dense["linear.weight"] == weights()["2_Dense.linear.weight"]
    assert dense["linear.bias"] != read_tensors(start / "2_Dense/model.safetensors")["linear.bias"]
    trained = embeddings("out/model", TEXTS)
    assert [round(math.hypot(*vector), 5) for vector in trained] == [1] * 3 and len(trained[0]) == 5
    train_text("embed", "model.init=out/model", "train.learning_rate=0", output="next")
    assert embeddings("next/model", TEXTS) == trained

    train_text("classify", "model.init=next/model", "train.max_steps=1", "--fresh")
    assert not [path for path in Path("out/model").iterdir() if path.is_dir()]
    assert not Path("out/model/modules.json").exists()


def test_a_model_is_fetched_with_its_modules(start):
    with hub(start) as (variables, asked):
        stdin = lines_of({"text": text} for text in TEXTS)
        found = objects(run("predict", "hf:owner/name", stdin=stdin, env=variables).stdout)
    assert [line["embedding"] for line in found] == embeddings(start, TEXTS)
    assert not any("3_Dense" in path for path in asked)


def test_an_encoder_without_modules_is_mean_pooled(start):
    expected = embeddings(foreign_model("plain", dense=False), TEXTS)
    for name in "modules.json", "1_Pooling/config.json":
        (start / name).unlink()
    assert embeddings(start, TEXTS) == expected != embeddings(start, TEXTS, "model.pooling=cls")
    edit(start / "config.json", architectures=["BertForMultipleChoice"])
    assert "job.task=embed" in run("predict", start, stdin="cat", status=2).stderr
    assert embeddings(start, TEXTS, "job.task=embed") == expected


def test_max_seq_length_overrules_the_tokenizers_limit(start):
    long = ["cat sees river " * 5]
    whole = embeddings(start, long)
    edit(start / "tokenizer_config.json", model_max_length=8)
    assert embeddings(start, long) == whole
    edit(start / "sentence_bert_config.json", max_seq_length=None)
    assert embeddings(start, long) == embeddings(start, ["cat sees river " * 2]) != whole


def test_prompts_go_before_texts_and_a_job_saves_them(start):
    prompts = ["embed.prompts=ask=finds ", "embed.prompts=tell=dull ship "]
    job = [f"model.init={start}", *prompts, "embed.prompt=tell", "embed.query_prompt=ask"]
    write("pair", "cat\troad\n")
    (first,) = windows("embed", *job, "data.train=pair")
    assert " ".join(first["tokens"]) == "[CLS] finds cat [SEP] [CLS] dull ship road [SEP]"
    train_text("embed", *job, "train.max_steps=1")
    plain = embeddings("out/model", ["finds cat", "dull ship cat"], "embed.prompt=none")
    assert embeddings("out/model", ["cat"], "embed.prompt=ask") == plain[:1]
    assert embeddings("out/model", ["cat"]) == plain[1:]
    (pair,) = objects(run("predict", "out/model", stdin='{"text": "cat", "query": "cat"}').stdout)
    assert [pair["embedding"], *pair["other_embeddings"]] == plain
    assert pair["score"] == pytest.approx(sum(a * b for a, b in zip(*plain, strict=True)), abs=1e-6)
    refused = run("predict", "out/model", "embed.prompt=query", stdin="cat", status=2)
    assert "no prompt named query" in refused.stderr and "ask, tell" in refused.stderr


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        ("modules.json", ["Transformer", "Pooling", "LayerNorm"], "models.LayerNorm"),
        ("modules.json", ["StaticEmbedding"], "models.StaticEmbedding"),
        ("modules.json", ["Transformer"], "no Pooling"),
        ("modules.json", ["Transformer", "Pooling", *["Normalize"] * 5], "6 are the most"),
        ("modules.json", ["Transformer", "Pooling", "Dense", "Dense"], "3_Dense/config.json"),
        ("1_Pooling/config.json", {"pooling_mode": "median"}, "pooling mode median"),
        ("1_Pooling/config.json", {"pooling_mode_max_tokens": True}, "in_features must be 32"),
        ("1_Pooling/config.json", {"temperature": 2}, "setting temperature"),
        ("2_Dense/config.json", {"activation_function": "torch.nn.Sigmoid"}, "torch.nn.Sigmoid"),
        ("2_Dense/config.json", {"use_residual": True}, "use_residual"),
        ("2_Dense/config.json", {"module_input_name": "token_embeddings"}, "token_embeddings"),
        ("2_Dense/config.json", {"out_features": 1 << 40}, "out_features"),
        ("sentence_bert_config.json", {"query_length": 32}, "query_length"),
        ("sentence_bert_config.json", {"max_seq_length": 2}, "max_seq_length"),
        ("config_sentence_transformers.json", {"similarity_fn_name": "maxsim"}, "maxsim"),
        ("config_sentence_transformers.json", {"model_type": "SparseEncoder"}, "SparseEncoder"),
        ("config_sentence_transformers.json", {"default_prompt_name": "gone"}, "named gone"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(start, file, change, message):
    if file == "modules.json":
        list_modules(start, *change)
    else:
        edit(start / file, **change)
    assert message in run("predict", start, stdin="cat", status=2).stderr


PAIR, SCORED = {"query": "a", "pos": "b"}, {"query": "a", "pos": "b", "score": 4}


@pytest.mark.parametrize(
    ("records", "settings", "message"),
    [
        ([{"query": "a", "neg": "b"}], [], "data:1: it needs a text and its positive"),
        ([PAIR | {"answer": "c"}], [], "field answer: it is a third text"),
        ([PAIR | {"pos": ["b", "c"]}], [], "data.explode"),
        ([PAIR | {"neg": ["c"] * 255}], [], "more than 256 texts"),
        ([SCORED | {"neg": "c"}], [], "a score and 3 texts"),
        ([SCORED | {"score": "high"}], [], '"high" is not a number'),
        ([SCORED], ["embed.loss=mse"], "beyond embed.max_score"),
        ([SCORED, PAIR], [], "others have none"),
        ([SCORED], ["embed.loss=in_batch"], "these have scores"),
        ([SCORED], ["train.smoothing=0.1"], "train.smoothing"),
        ([PAIR], ["embed.loss=cosent"], "these have none"),
        ([PAIR], ["train.batch_size=1"], "needs other pairs"),
        ([PAIR], ["embed.similarity=manhattan"], "similarity manhattan"),
        ([PAIR], ["model.type=ernie_doc"], "ernie_doc"),
    ],
)
def test_bad_records_and_settings_are_explained(records, settings, message):
    done = train_text(
        "embed", f"data.train={write('data', lines_of(records))}", *settings, status=None
    )
    assert done.returncode in (1, 2) and message in done.stderr


def test_a_restart_may_not_change_the_pooling():
    train_text("embed", "train.max_steps=1")
    assert "pooling = cls" in train_text("embed", "model.pooling=cls", status=2).stderr


def test_every_layout_of_the_same_records_gives_the_same_texts(start):
    rows = [["cat sees", "dull bird", "road"], ["ship", "lamp, house", ""]]
    layouts = {
        "plain.tsv": ("".join("\t".join(row) + "\n" for row in rows), []),
        "named.csv": ('negative,text,query\nroad,dull bird,cat sees\n,"lamp, house",ship\n', []),
        "lists.jsonl": (
            lines_of({"query": a, "pos": [b], "neg": [c] * bool(c)} for a, b, c in rows),
            [],
        ),
        "own.jsonl": (
            lines_of({"c": c, "b": b, "a": a} for a, b, c in rows),
            ["fields.a=text", "fields.b=text", "fields.c=text"],
        ),
    }
    found = []
    for name, (content, fields) in layouts.items():
        job = f"model.init={start}", *fields
        run("convert", *text_job("embed", *job, f"data.train={write(name, content)}"), "converted")
        found += [windows("embed", *job, f"data.train={each}") for each in (name, "converted")]
        Path("converted").unlink()
    assert all(each == found[0] for each in found)
    assert [window["segments"][-1] for window in found[0]] == [2, 1]


def test_a_model_with_fields_embeds_either_column_or_plain_lines():
    write("data", "key,title,body\n1,cat sees,dull bird\n2,ship,lamp house\n")
    train_text("embed", "data.train=data", "fields.key=id", "fields.title=text", "fields.body=text")
    inputs = ["key,body\n7,dull bird\n", '{"key": 7, "title": "dull bird"}', "dull bird\n"]
    found = [objects(run("predict", "out/model", stdin=each).stdout)[0] for each in inputs]
    assert found[0] == found[1] == {"id": "7", **found[2]}


def test_retrieval_counts_a_repeated_text_once_and_a_tie_as_a_miss(start):
    """Each query is one of its own positives, and so ranks that one first."""
    pairs = [("cat", "cat"), ("cat", "road"), ("cat", "cat"), ("ship", "ship"), ("road", "road")]
    write("pairs", "".join(f"{a}\t{b}\n" for a, b in pairs))
    found = evaluate(start, "pairs")
    assert (found["queries"], found["documents"], found["mrr"], found["recall_at_5"]) == (
        3,
        3,
        1,
        1,
    )
    assert found["recall_at_1"] == pytest.approx(2.5 / 3)

    dense = start / "2_Dense/model.safetensors"
    write(dense, dense.read_bytes()[: -4 * 85] + bytes(4 * 85))
    collapsed = evaluate(start, "pairs")
    assert collapsed["accuracy"] == 0 and collapsed["mrr"] == pytest.approx((1 / 2 + 2 / 3) / 3)


def test_serve_answers_as_predict_does(start):
    body = lines_of([{"id": "a", "text": "cat"}, {"query": "ship", "passage": "road"}])
    with Running("serve", start, "--listen", "127.0.0.1:0") as server:
        server.says("loaded version")
        reply = fetch(url_in(server), "/score", body).text
    assert (
        reply == run("predict", start, stdin=body).stdout
        and json.loads(reply.split("\n")[0])["id"] == "a"
    )


def rows(header, *columns):
    cells = {
        "prose": lambda i: f"the bird number {i} sees a {i % 7} stone house",
        "score": lambda i: str(i % 5 + 0.5),
    }
    lines = [
        ",".join(cells[name](i + 100 * at) for at, name in enumerate(columns)) for i in range(60)
    ]
    return "".join(f"{line}\n" for line in [header, *lines] if line)


@pytest.mark.parametrize(
    ("content", "flags", "expected"),
    marked_cases(
        {
            "triplets": (rows("anchor,positive,negative", *["prose"] * 3), [], "loss = in_batch"),
            "answers": (rows("question,answer", "prose", "prose"), [], "loss = in_batch"),
            "own names": (rows("pos_doc,query_text", "prose", "prose"), [], "[fields]\nquery_text"),
            "scores": (rows("", "prose", "prose", "score"), ["--task", "embed"], "loss = cosent"),
            "quality": (
                rows("Quality,a,b", "score", "prose", "prose"),
                ["--task", "embed"],
                "cosent",
            ),
            "named": (
                rows("a,b,stars", "prose", "prose", "score"),
                ["--task", "embed"],
                "[fields]",
            ),
        },
    ),
)
def test_init_writes_a_job_that_trains(content, flags, expected):
    config = run("init", write("data.csv", content), *flags).stdout
    assert "task = embed" in config and expected in config
    small = "model.init=", "model.width=8", "model.layers=1", "job.threads=1", "data.dev_share=0.2"
    run("-c", write("job.conf", config), *small)
    assert ("spearman" if flags else "mrr") in summary("out/embed")["dev"]
