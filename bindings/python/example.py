"""Trains a click model on a pandas frame, and scores new rows. It needs pandas and pyarrow."""

import numpy as np
import pandas as pd
import pipeline_ml

random = np.random.default_rng(1)
rows = 200_000
log = pd.DataFrame(
    {"item": random.integers(500, size=rows), "price": random.lognormal(3, 1, size=rows)}
)
appeal = random.normal(size=500)[log["item"]] - np.log(log["price"]) / 2
log["click"] = random.logistic(size=rows) < appeal
past, recent = log[:180_000], log[180_000:]

config = {
    "job": {"output": "out/example"},
    "fields": {"click": "label", "item": "category", "price": "number"},
    "model": {"type": "wide_deep", "hidden": [32, 16]},
}
summary = pipeline_ml.train(config, past, test=recent, fresh=True)
print(f"test AUC {summary['test']['auc']:.3f}")

model = pipeline_ml.load("out/example")
print(recent.assign(probability=model.predict(recent)).head())
