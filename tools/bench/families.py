"""Finetuning each family of text models, beside transformers. It downloads published models."""

import gzip
import json

from tools.bench.harness import WORK
from tools.bench.texts import SST2, TEXT, UNCASED, TextJob, compare_jobs, has_data

PEER = {"transformers, grouped": ["--grouped"]}
PUBLISHED = {
    "XLM-R": "FacebookAI/xlm-roberta-base",
    "MPNet": "sentence-transformers/all-mpnet-base-v2",
    "ModernBERT": "answerdotai/ModernBERT-base",
}


def published(family: str) -> None:
    settings = [SST2, f"model.init=hf:{PUBLISHED[family]}"]
    compare_jobs([TextJob(f"SST-2, {family} base", "classify", settings, 15)], PEER)


def local_attention() -> None:
    """A small ModernBERT on SQuAD's whole articles, which are cut at 2,048 tokens."""
    if not has_data():
        return
    squad = json.loads(gzip.decompress((TEXT / "squad/dev-v1.1.json.gz").read_bytes()))
    path = WORK / "articles.jsonl"
    with path.open("w") as lines:
        for number, article in enumerate(squad["data"]):
            text = " ".join(paragraph["context"] for paragraph in article["paragraphs"])
            print(json.dumps({"text": text, "label": number % 2}), file=lines)
    settings = [f"data.train={path}", "data.max_seq_len=2048", "train.batch_size=2"]
    settings += ["model.type=modernbert", f"model.tokenizer={UNCASED}", "model.layers=6"]
    settings += ["model.width=384", "model.heads=6", "model.feed_forward=576"]
    compare_jobs([TextJob("2,048 tokens, ModernBERT", "classify", settings, 9)], PEER)
