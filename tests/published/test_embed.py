"""Published sentence embedding models, against sentence-transformers."""

import shutil

import pytest
import torch
from program import run, write
from sentence_transformers import SentenceTransformer
from texts import CONFIGS, evaluate, lines_of, objects
from token_texts import SCRIPTS

MODELS = ["all-MiniLM-L6-v2", "all-mpnet-base-v2", "paraphrase-multilingual-MiniLM-L12-v2"]

# The last is longer than any of the models' max_seq_length.
TEXTS = [*SCRIPTS, " ".join(SCRIPTS * 3)]


def largest_error(ours, theirs):
    path = write("texts.jsonl", lines_of({"text": text} for text in TEXTS))
    found = [line["embedding"] for line in objects(run("predict", ours, path).stdout)]
    expected = SentenceTransformer(theirs).encode(TEXTS, batch_size=4, convert_to_tensor=True)
    error = float((torch.tensor(found) - expected).abs().max())
    print(f"{ours}: the largest error is {error:.1e}")
    return error


@pytest.mark.parametrize("name", MODELS)
def test_predict_needs_no_config_and_gives_the_same_embeddings(name):
    assert largest_error(f"hf:sentence-transformers/{name}", f"sentence-transformers/{name}") < 1e-4


@pytest.mark.parametrize("name", MODELS)
def test_a_finetuned_model_gives_our_embeddings_in_sentence_transformers(name):
    pairs = zip(SCRIPTS[:4], SCRIPTS[4:8], strict=True)
    path = write("pairs.jsonl", lines_of({"anchor": a, "positive": b} for a, b in pairs))
    job = [f"model.init=hf:sentence-transformers/{name}", f"data.train={path}", "data.dev="]
    job += ["train.optimizer=sgd", "train.learning_rate=0.01", "train.max_steps=1"]
    run("-c", CONFIGS["embed"], "job.output=out", *job)
    assert largest_error("out/model", "out/model") < 1e-4
    shutil.rmtree("out")


def test_minilm_has_its_published_spearman_on_stsb(data):
    found = evaluate(
        f"hf:sentence-transformers/{MODELS[0]}", data / "text/stsb/stsb_en_test.csv.gz"
    )
    assert found["examples"] == 1379 and round(found["spearman"], 4) == 0.8203
