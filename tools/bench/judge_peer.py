"""Evaluates a model folder with transformers and its tokenizer alone, on a labelled TSV, CoNLL or
SQuAD's JSON. It prints the metrics, and for questions each answer too."""

import argparse
import csv
import gzip
import json
import re
import string
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import transformers

Window = dict[str, Any]
WINDOW, STEP, QUESTION, BEST, LONGEST_ANSWER, BATCH = 384, 128, 64, 20, 30, 8
TEXT_COLUMNS = "sentence", "#1 String", "#2 String"


def outputs(model: Any, tokenizer: Any, windows: list[Window]) -> Iterator[tuple[Window, Any]]:
    """Runs the windows in order of length, so that little is padded."""
    windows = sorted(windows, key=lambda window: len(window["input_ids"]))
    names = ["input_ids"] + ["token_type_ids"] * (model.config.model_type == "bert")
    for first in range(0, len(windows), BATCH):
        batch = windows[first : first + BATCH]
        inputs = [{name: window[name] for name in names} for window in batch]
        with torch.inference_mode():
            found = model(**tokenizer.pad(inputs, return_tensors="pt"))
        for i, window in enumerate(batch):
            yield window, {name: logits[i] for name, logits in found.items()}


def classify(folder: str, tokenizer: Any, text: str) -> dict[str, Any]:
    model = transformers.AutoModelForSequenceClassification.from_pretrained(folder).eval()
    rows = csv.DictReader(text.splitlines(), delimiter="\t", quoting=csv.QUOTE_NONE)
    windows = [
        dict(tokenizer(*(row[name] for name in TEXT_COLUMNS if name in row)))
        | {"label": row.get("label") or row["Quality"]}
        for row in rows
    ]
    right = sum(
        int(found["logits"].argmax()) == int(window["label"])
        for window, found in outputs(model, tokenizer, windows)
    )
    return {"accuracy": right / len(windows)}


def tag(folder: str, tokenizer: Any, text: str) -> dict[str, Any]:
    """A word has the tag of its first piece, or O if it has no piece."""
    from seqeval.metrics import f1_score

    model = transformers.AutoModelForTokenClassification.from_pretrained(folder).eval()
    windows = []
    for sentence in re.split(r"\n\s*\n", text.strip()):
        words, tags = zip(*(line.split("\t") for line in sentence.split("\n")), strict=True)
        encoded = tokenizer(list(words), is_split_into_words=True)
        windows.append(dict(encoded) | {"words": encoded.word_ids(), "tags": list(tags)})
    actual, predicted = [], []
    for window, found in outputs(model, tokenizer, windows):
        names = [model.config.id2label[best] for best in found["logits"].argmax(1).tolist()]
        firsts = dict(reversed(list(zip(window["words"], names, strict=False))))
        actual.append(window["tags"])
        predicted.append([firsts.get(word, "O") for word in range(len(window["tags"]))])
    return {"f1": 100 * f1_score(actual, predicted)}


def cut_windows(tokenizer: Any, question: dict[str, Any], context: str) -> list[Window]:
    """Cuts windows as BERT's run_squad.py does. A span starts in its most central window."""
    asked = tokenizer(question["question"], add_special_tokens=False).input_ids[:QUESTION]
    passage = tokenizer(context, add_special_tokens=False, return_offsets_mapping=True)
    count, room = len(passage.input_ids), WINDOW - len(asked) - 3
    spans = [range(at, min(at + room, count)) for at in range(0, max(count - room, 0) + STEP, STEP)]

    def centrality(span: range, token: int) -> float:
        return min(token - span[0], span[-1] - token) + 0.01 * len(span)

    front = [tokenizer.cls_token_id, *asked, tokenizer.sep_token_id]
    return [
        {
            "id": question["id"],
            "context": context,
            "input_ids": [*front, *passage.input_ids[span.start : span.stop], front[-1]],
            "token_type_ids": [0] * len(front) + [1] * (len(span) + 1),
            "offsets": {len(front) + i: passage.offset_mapping[t] for i, t in enumerate(span)},
            "starts": {
                len(front) + i
                for i, token in enumerate(span)
                if span is max(spans, key=lambda each: centrality(each, token))
            },
        }
        for span in spans
    ]


def words(text: str) -> list[str]:
    text = text.lower().translate(str.maketrans("", "", string.punctuation))
    return re.sub(r"\b(a|an|the)\b", " ", text).split()


def f1(found: str, wanted: str) -> float:
    shared = (Counter(words(found)) & Counter(words(wanted))).total()
    return 2 * shared / (len(words(found)) + len(words(wanted))) if shared else 0


def answer(folder: str, tokenizer: Any, text: str) -> dict[str, Any]:
    model = transformers.AutoModelForQuestionAnswering.from_pretrained(folder).eval()
    paragraphs = [each for article in json.loads(text)["data"] for each in article["paragraphs"]]
    windows = [
        w for p in paragraphs for q in p["qas"] for w in cut_windows(tokenizer, q, p["context"])
    ]
    wanted = {q["id"]: [a["text"] for a in q["answers"]] for p in paragraphs for q in p["qas"]}
    best = dict.fromkeys(wanted, (-torch.inf, ""))
    for window, found in outputs(model, tokenizer, windows):
        length, offsets = len(window["input_ids"]), window["offsets"]
        starts, ends = (
            sorted(enumerate(found[name][:length].tolist()), key=lambda pair: -pair[1])[:BEST]
            for name in ("start_logits", "end_logits")
        )
        for start, opening in starts:
            for end, closing in ends:
                if (
                    start in window["starts"]
                    and end in offsets
                    and 0 <= end - start < LONGEST_ANSWER
                ):
                    span = window["context"][offsets[start][0] : offsets[end][1]]
                    best[window["id"]] = max(best[window["id"]], (opening + closing, span))
    answers = {name: span for name, (_, span) in best.items()}
    scores = [max(f1(answers[name], each) for each in texts) for name, texts in wanted.items()]
    return {"f1": 100 * sum(scores) / len(scores), "windows": len(windows), "answers": answers}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("data", type=Path, help="compressed with gzip")
    parser.add_argument("--tokenizer", help="if it is not the model's")
    options = parser.parse_args()
    tokenizer = transformers.AutoTokenizer.from_pretrained(options.tokenizer or options.model)
    judge = {".json": answer, ".conll": tag}.get(options.data.suffixes[-2], classify)
    text = gzip.decompress(options.data.read_bytes()).decode("utf-8-sig")
    print(json.dumps(judge(options.model, tokenizer, text)))


if __name__ == "__main__":
    main()
