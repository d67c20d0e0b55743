"""The published XLM-R, MPNet and ModernBERT, against transformers' outputs."""

import shutil

import pytest
import torch
import transformers
from program import run, write
from texts import CONFIGS, lines_of, objects
from token_texts import SCRIPTS

# Each with the most tokens that it embeds.
MODELS = {
    "FacebookAI/xlm-roberta-base": 512,
    "sentence-transformers/all-mpnet-base-v2": 384,
    "answerdotai/ModernBERT-base": 8192,
}
SHORT = [text for text in SCRIPTS if text.strip() == text and text]

# The last is several times as long as ModernBERT's window, and reaches MPNet's last bucket.
TEXTS = [*SHORT, " ".join(SHORT)]


@pytest.mark.parametrize(("name", "longest"), MODELS.items())
def test_predict_needs_no_config_and_gives_the_mean_of_transformers_states(name, longest):
    path = write("texts.jsonl", lines_of({"text": text} for text in TEXTS))
    found = [line["embedding"] for line in objects(run("predict", f"hf:{name}", path).stdout)]
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model, errors = transformers.AutoModel.from_pretrained(name).eval(), []
    for text, ours in zip(TEXTS, found, strict=True):
        ids = tokenizer(text, truncation=True, max_length=longest, return_tensors="pt").input_ids
        with torch.no_grad():
            expected = model(ids).last_hidden_state[0].mean(0)
        if name.startswith("sentence-transformers/"):
            expected /= expected.norm()
        errors.append((torch.tensor(ours) - expected).abs().max())
    print(f"{name}: the largest error is {torch.stack(errors).max():.1e}; {ids.numel()} tokens")
    assert ids.numel() > 192 and torch.stack(errors).max() < 1e-4


@pytest.mark.parametrize("name", MODELS)
def test_a_finetuned_classifier_of_pairs_gives_our_outputs_in_transformers(name):
    pairs = list(zip(SHORT[:4], SHORT[4:8], strict=True))
    records = [{"text": a, "text_pair": b, "label": i % 2} for i, (a, b) in enumerate(pairs)]
    path = write("pairs.jsonl", lines_of(records))
    job = [f"model.init=hf:{name}", f"data.train={path}", "data.dev=", "job.output=out"]
    job += ["train.optimizer=sgd", "train.learning_rate=0.01", "train.max_steps=1"]
    run("-c", CONFIGS["classify"], *job)
    found = objects(run("predict", "out/model", path).stdout)
    tokenizer = transformers.AutoTokenizer.from_pretrained("out/model")
    model, report = transformers.AutoModelForSequenceClassification.from_pretrained(
        "out/model", output_loading_info=True
    )
    assert not any(report.values())
    for pair, line in zip(pairs, found, strict=True):
        with torch.no_grad():
            expected = model(**tokenizer(*pair, return_tensors="pt")).logits.softmax(1)[0]
        assert list(line["probabilities"].values()) == pytest.approx(expected.tolist(), abs=1e-4)
    shutil.rmtree("out")
