"""Small data sets for each objective of classify. A text's words give its labels."""

import random

from program import write
from texts import lines_of

TAGS = ["cheap", "fast", "loud", "red"]
FILLERS = ["the", "a", "car", "bus", "old", "new", "very", "one"]


def phrase(chance, tags):
    words = [*tags, *chance.choices(FILLERS, k=chance.randint(1, 6))]
    return " ".join(chance.sample(words, len(words)))


def records(objective, count=120, seed=1):
    chance, made = random.Random(seed), []
    for number in range(count):
        tags = [tag for tag in TAGS if chance.random() < 0.35]
        record = {"id": f"r{number}", "text": phrase(chance, tags)}
        if objective == "multi_label":
            record["labels"] = tags
        elif objective == "regression":
            record["score"] = round(len(tags) + chance.random() / 2, 2)
        elif objective == "reranker":
            query = f"{TAGS[number % 4]} {FILLERS[number // 4 % 8]}"
            record = {"id": record["id"], "query": query, "passage": record["text"]}
            record["label"] = int(TAGS[number % 4] in tags)
        else:
            record["label"] = "rare" if len(tags) > 2 else "some" if tags else "none"
        made.append(record)
    return made


def settings_of(objective, count=120):
    """Those of a job on such data. Only a reranker cannot be told from its labels."""
    data = write(f"{objective}.jsonl", lines_of(records(objective, count)))
    return [f"data.train={data}", *["model.objective=reranker"] * (objective == "reranker")]
