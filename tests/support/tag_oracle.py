"""What transformers makes of the records of the task tag, and a comparison with `predict`."""

import pytest
import torch
from seqeval.metrics.sequence_labeling import get_entities


def first_pieces(encoded):
    """The position of each word's first piece, by the word's number."""
    firsts = {}
    for position, word in enumerate(encoded.word_ids()):
        if word is not None:
            firsts.setdefault(word, position)
    return firsts


def classify_pieces(model, ids):
    """The likeliest tag of each piece, with its probability."""
    with torch.no_grad():
        scores, classes = model(torch.tensor([ids])).logits[0].softmax(1).max(1)
    names = [model.config.id2label[number] for number in classes.tolist()]
    return list(zip(names, scores.tolist(), strict=True))


def tag_words(model, tokenizer, words):
    encoded = tokenizer(words, is_split_into_words=True)
    pieces, firsts = classify_pieces(model, encoded.input_ids), first_pieces(encoded)
    return [pieces[firsts[i]] if i in firsts else ("O", 0) for i in range(len(words))]


def line_for(words, tagged):
    """The line that `predict` prints for words with these tags and probabilities."""
    tags, entities = [tag for tag, _ in tagged], []
    for label, first, last in get_entities(tags):
        start = sum(len(word) + 1 for word in words[:first])
        text = " ".join(words[first : last + 1])
        score = sum(score for _, score in tagged[first : last + 1]) / (last + 1 - first)
        entity = {"label": label, "text": text, "start": start, "end": start + len(text)}
        entities.append(entity | {"score": pytest.approx(score, abs=1e-4)})
    return {"entities": entities, "tags": tags}


def entities_of_pipeline(tagger, text):
    """`tagger` is transformers' pipeline, with the aggregation strategy `first`."""
    return [
        {
            "label": found["entity_group"],
            "text": text[found["start"] : found["end"]],
            "start": found["start"],
            "end": found["end"],
            "score": pytest.approx(float(found["score"]), abs=1e-4),
        }
        for found in tagger(text)
    ]
