"""The task embed against sentence-transformers, on small random models."""

import json
import random
import string
from pathlib import Path

import pytest
import torch
import transformers
from oracles import PLAIN, assert_match, last_gradients
from program import run, write
from scipy import stats
from sentence_models import WORDS, edit, embeddings, phrase, write_records
from sentence_transformers import SentenceTransformer, util
from sentence_transformers.sentence_transformer import evaluation, losses, modules
from texts import evaluate, objects, train_text

PIECES = [*string.ascii_letters, ":", "i̇", "é", "É"]
VOCABULARY = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS, *PIECES]
VOCABULARY += [f"##{piece}" for piece in PIECES]
PROMPTS = {"query": "Finds: ", "document": "dull stone"}
TEXTS = ["cat sees the River", "", "İ É bird", " lamp ", " ".join(WORDS * 3)]


def make_model(pooling="mean", later=(), include_prompt=True, **settings):
    """Saves the model in start/. `later` has a Dense module's arguments, or None for Normalize."""
    torch.manual_seed(1)
    sizes = {"num_hidden_layers": 2, "hidden_size": 16, "num_attention_heads": 2}
    config = transformers.BertConfig(
        **sizes, intermediate_size=24, vocab_size=len(VOCABULARY), initializer_range=0.2
    )
    transformers.BertModel(config).save_pretrained("encoder")
    write("encoder/vocab.txt", "\n".join(VOCABULARY))
    write("encoder/tokenizer_config.json", json.dumps({"do_lower_case": False}))
    parts = [
        modules.Transformer("encoder", max_seq_length=24),
        modules.Pooling(16, pooling, include_prompt=include_prompt),
        *(modules.Dense(*each) if each else modules.Normalize() for each in later),
    ]
    model = SentenceTransformer(modules=parts, prompts=PROMPTS, device="cpu", **settings)
    model.save("start", create_model_card=False)
    return model.eval()


def largest_error(folder, model, prompt=None):
    found = embeddings(folder, TEXTS, *[f"embed.prompt={prompt}"] * bool(prompt))
    expected = model.encode(TEXTS, prompt_name=prompt, convert_to_tensor=True)
    return float((torch.tensor(found) - expected).abs().max())


EVERY_MODE = ("lasttoken", "mean", "cls", "weightedmean", "max", "mean_sqrt_len_tokens")
MODELS = {
    "every mode": {"pooling": EVERY_MODE, "include_prompt": False, "default_prompt_name": "query"},
    "dense": {
        "pooling": ("cls", "max"),
        "later": [(32, 9), None, (9, 7, False, None), (7, 6, True, torch.nn.GELU())],
        "truncate_dim": 5,
    },
}


@pytest.mark.parametrize("name", MODELS)
def test_a_saved_model_and_our_export_of_it_give_the_same_embeddings(name):
    model = make_model(**MODELS[name])
    assert largest_error("start", model) < 1e-5 > largest_error("start", model, "document")
    edit("start/sentence_bert_config.json", do_lower_case=True, max_seq_length=12)
    assert largest_error("start", model) > 1e-2
    assert largest_error("start", SentenceTransformer("start")) < 1e-5

    data = f"data.train={write_records('data', 'negatives', 30)}"
    train_text("embed", "model.init=start", data, "train.learning_rate=0.01", "data.max_seq_len=16")
    assert largest_error("out/model", SentenceTransformer("start")) > 1e-2
    exported = SentenceTransformer("out/model")
    assert (
        largest_error("out/model", exported) < 1e-5 > largest_error("out/model", exported, "query")
    )


def test_a_new_model_loads_with_the_settings_of_its_job():
    settings = ["model.pooling=max,cls", "model.normalize=true", "embed.similarity=dot"]
    train_text("embed", *settings, "embed.prompts=ask=sees ", "embed.prompt=ask")
    model = SentenceTransformer("out/model")
    assert largest_error("out/model", model) < 1e-5 and model.similarity_fn_name == "dot"
    assert model.default_prompt_name == "ask" and model.get_embedding_dimension() == 32


def our_name(name):
    number, _, rest = name.partition(".")
    return f"bert.{rest.partition('.')[2]}" if number == "0" else f"{number}_Dense.{rest}"


LOSSES = {
    "pairs": ("pairs", [], losses.MultipleNegativesRankingLoss, {}),
    "triplets by dot": (
        "triplets",
        ["embed.similarity=dot", "embed.scale=0.5", "train.accumulate=3"],
        losses.MultipleNegativesRankingLoss,
        {"scale": 0.5, "similarity_fct": util.dot_score},
    ),
    "cosent": ("scores", ["train.accumulate=2"], losses.CoSENTLoss, {}),
    "mse": ("scores", ["embed.loss=mse", "embed.max_score=2"], losses.CosineSimilarityLoss, {}),
}


@pytest.mark.parametrize("name", LOSSES)
def test_losses_and_gradients_match(name):
    kind, settings, loss_class, options = LOSSES[name]
    model = make_model(("max", "mean"), [(32, 9)], include_prompt=False)
    chance = random.Random(2)
    columns = [[phrase(chance) for _ in range(6)] for _ in range(2 + (kind == "triplets"))]
    scores = [0.5, 2, 1, 1, 0, 1.5] * (kind == "scores")
    rows = zip(*columns, *[scores] * bool(scores), strict=True)
    write("data", "".join("\t".join(map(str, row)) + "\n" for row in rows))
    job = [*PLAIN, "model.init=start", "data.train=data", "train.beta1=0", "train.clip=0"]
    train_text("embed", *job, *settings, "embed.query_prompt=query")

    inputs = [
        model.preprocess(texts, prompt=None if i else PROMPTS["query"])
        for i, texts in enumerate(columns)
    ]
    loss = loss_class(model, **options)(inputs, torch.tensor(scores) / 2)
    loss.backward()
    expected = {our_name(n): p.grad for n, p in model.named_parameters() if p.grad is not None}
    assert last_gradients().keys() == expected.keys()
    assert_match(last_gradients(), expected)
    report = json.loads(Path("out/summary.json").read_text())
    assert report["train"]["loss"] == pytest.approx(loss.item(), rel=1e-4)
    if "dot" not in name:
        start = evaluate("start", "data", *settings[:2], "embed.query_prompt=query")
        assert start["loss"] == pytest.approx(loss.item(), rel=1e-4)


def test_metrics_match_for_each_similarity():
    model = make_model()
    scored = objects(write_records("scores", "scores", 60).read_text())
    records = objects(write_records("negatives", "negatives", 150).read_text())
    corpus = {text: text for each in records for text in [each["positive"], *each["negatives"]]}
    relevant = {each["anchor"]: set() for each in records}
    for each in records:
        relevant[each["anchor"]].add(each["positive"])
    assert max(map(len, relevant.values())) > 1
    for similarity in "cosine", "dot", "euclidean", "manhattan":
        model.similarity_fn_name = similarity
        edit("start/config_sentence_transformers.json", similarity_fn_name=similarity)
        sides = (model.encode([each[key] for each in scored]) for key in ("anchor", "positive"))
        expected, truth = model.similarity_pairwise(*sides), [each["score"] for each in scored]
        found = [line["score"] for line in objects(run("predict", "start", "scores").stdout)]
        assert found == pytest.approx(expected.tolist(), abs=1e-4)
        found = evaluate("start", "scores")
        assert found["spearman"] == pytest.approx(stats.spearmanr(expected, truth)[0], abs=1e-4)
        assert found["pearson"] == pytest.approx(stats.pearsonr(expected, truth)[0], abs=1e-4)

        expected = evaluation.InformationRetrievalEvaluator(
            {query: query for query in relevant},
            corpus,
            relevant,
            mrr_at_k=[len(corpus)],
            precision_recall_at_k=[1, 5, 10, 100],
            write_csv=False,
        )(model)
        found = evaluate(
            "start", "negatives", "embed.query_prompt=query", "embed.document_prompt=document"
        )
        names = {f"recall_at_{k}": f"recall@{k}" for k in (1, 5, 10, 100)}
        for ours, theirs in (
            names | {"mrr": f"mrr@{len(corpus)}", "accuracy": "accuracy@1"}
        ).items():
            assert found[ours] == pytest.approx(expected[f"{similarity}_{theirs}"], abs=1e-4)
