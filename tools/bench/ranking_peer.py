"""DeepFM and DCN V2 in DeepCTR-Torch and FuxiCTR, as a benchmark's peers. Prints rows a second.

Like torch_peer.py they only train, on encoded ids in memory. They also get fused Adam and
no regulariser. FuxiCTR's package lacks its models, so those are put together from its layers.
"""

import argparse
import sys
import time
from pathlib import Path
from typing import Any
from unittest.mock import MagicMock

import torch
from torch import Tensor, nn

# The libraries import these modules only for preprocessing and for their online version check.
for unused in "fuxictr.preprocess", "fuxictr.preprocess.tokenizer", "h5py", "polars", "requests":
    sys.modules[unused] = MagicMock()

NUMBERS, FIELDS, BATCH = 13, 26, 256


def deepctr(model: str, sizes: list[int], dim: int, hidden: list[int]) -> Any:
    from deepctr_torch.inputs import DenseFeat, SparseFeat
    from deepctr_torch.models import DCN, DeepFM

    columns = [DenseFeat("numbers", NUMBERS)]
    columns += [SparseFeat(f"C{field}", size, dim) for field, size in enumerate(sizes)]
    if model == "deepfm":
        return DeepFM(columns, columns, dnn_hidden_units=hidden)
    return DCN([], columns, cross_parameterization="matrix", dnn_hidden_units=hidden)


class Fuxi(nn.Module):
    def __init__(self, model: str, sizes: list[int], dim: int, hidden: list[int]) -> None:
        from fuxictr.features import FeatureMap
        from fuxictr.pytorch import layers

        super().__init__()
        features, width = FeatureMap("synthetic", "."), FIELDS * dim + NUMBERS
        for field, size in enumerate(sizes):
            features.features[f"C{field}"] = {"type": "categorical", "vocab_size": size}
        features.num_fields = FIELDS
        self.embedding = layers.FeatureEmbedding(features, dim)
        self.tower = layers.MLP_Block(width, hidden_units=hidden, output_dim=1)
        self.machine = layers.FactorizationMachine(features) if model == "deepfm" else None
        self.cross = nn.Sequential(layers.CrossNetV2(width, 2), nn.Linear(width, 1))

    def forward(self, x: Tensor) -> Tensor:
        ids = {f"C{field}": column for field, column in enumerate(x[:, NUMBERS:].long().unbind(1))}
        vectors = self.embedding(ids)
        flat = torch.cat([vectors.flatten(1), x[:, :NUMBERS]], 1)
        beside = self.machine(ids, vectors) if self.machine else self.cross(flat)
        return torch.sigmoid(self.tower(flat) + beside)


def measure(options: argparse.Namespace) -> float:
    path = Path(options.arrays)
    words = torch.from_file(str(path), size=path.stat().st_size // 4, dtype=torch.int32)
    words = words.view(-1, 1 + NUMBERS + FIELDS)[: 1000 * BATCH]
    floats = words[:, : 1 + NUMBERS].view(torch.float32)
    ids = [
        torch.unique(column, return_inverse=True)[1] for column in words[:, 1 + NUMBERS :].unbind(1)
    ]
    numbers = (floats[:, 1:] - floats[:, 1:].mean(0)) / floats[:, 1:].std(0)
    inputs = torch.split(torch.cat([numbers, torch.stack(ids, 1)], 1), BATCH)
    labels = torch.split(floats[:, :1].contiguous(), BATCH)
    network = (deepctr if options.library == "DeepCTR-Torch" else Fuxi)(
        options.model,
        [int(column.max()) + 1 for column in ids],
        options.dim,
        [int(width) for width in options.hidden.split(",")],
    )
    optimizer = torch.optim.Adam(network.parameters(), fused=True)
    start, steps = time.perf_counter(), -20
    while steps <= 0 or time.perf_counter() - start < 3:
        start = start if steps else time.perf_counter()
        at = steps % len(inputs)
        optimizer.zero_grad()
        torch.autograd.backward(nn.functional.binary_cross_entropy(network(inputs[at]), labels[at]))
        optimizer.step()
        steps += 1
    return steps * BATCH / (time.perf_counter() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", choices=["DeepCTR-Torch", "FuxiCTR"])
    parser.add_argument("model", choices=["deepfm", "dcn2"])
    parser.add_argument("arrays")
    parser.add_argument("--dim", type=int, default=8)
    parser.add_argument("--hidden", default="128,64")
    print(measure(parser.parse_args()))


if __name__ == "__main__":
    main()
