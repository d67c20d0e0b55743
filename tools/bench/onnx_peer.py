"""ONNX Runtime's int8, for tools/bench/fast_scoring.py.

The graphs are quantized dynamically, with and without its optimiser for transformers. Texts are
sorted by their number of tokens, and each batch is padded only to its own longest text.
"""

import argparse
import json
import os
import shutil
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np


def export(name: str, path: Path) -> None:
    import torch
    from transformers import AutoModelForSequenceClassification

    model = AutoModelForSequenceClassification.from_pretrained(name, attn_implementation="eager")
    names, ids = ["input_ids", "attention_mask"], torch.ones(2, 8, dtype=torch.int64)
    axes = {each: {0: "batch", 1: "sequence"} for each in names}
    torch.onnx.export(
        model.eval(), (ids, ids), path, input_names=names, dynamic_axes=axes, dynamo=False
    )


def prepare(name: str, published: str | None, folder: Path) -> None:
    """Writes several int8 graphs to the folder, since the fastest one depends on the CPU."""
    import onnx
    from huggingface_hub import hf_hub_download
    from onnxruntime.quantization import QuantType, quantize_dynamic
    from onnxruntime.transformers.optimizer import optimize_model

    draft = folder.with_name(f"draft.{folder.name}")
    draft.mkdir(parents=True, exist_ok=True)

    def quantize(source: Path, graph: str) -> None:
        quantize_dynamic(
            source,
            draft / f"{graph}.onnx",
            op_types_to_quantize=["MatMul", "Attention"],
            weight_type=QuantType.QInt8,
            per_channel=True,
            reduce_range=True,
            extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT, "MatMulConstBOnly": True},
        )

    with tempfile.TemporaryDirectory() as scratch:
        source, fused = Path(scratch, "source.onnx"), Path(scratch, "fused.onnx")
        if published:
            shutil.copy(hf_hub_download(published, "onnx/model.onnx"), source)
            quantized = hf_hub_download(published, "onnx/model_quantized.onnx")
            shutil.copy(quantized, draft / "published.onnx")
        else:
            export(name, source)
        quantize(source, "plain")
        optimize_model(str(source), opt_level=0).save_model_to_file(str(fused))
        quantize(fused, "fused")
    draft.rename(folder)


def score(name: str, graph: Path, texts: list[str], batch: int, threads: int) -> dict[str, Any]:
    """Loading the model and a first batch are not timed. An encoder's tokens are averaged."""
    os.environ["RAYON_NUM_THREADS"] = str(threads)
    import onnxruntime
    from huggingface_hub import hf_hub_download
    from tokenizers import BertWordPieceTokenizer

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(graph, settings)
    tokenizer = BertWordPieceTokenizer(hf_hub_download(name, "vocab.txt"))
    wanted = {
        each.name: np.int32 if "32" in each.type else np.int64 for each in session.get_inputs()
    }

    def run(rows: list[list[int]]) -> Any:
        ids = np.zeros((len(rows), max(map(len, rows))), np.int64)
        for i, row in enumerate(rows):
            ids[i, : len(row)] = row
        mask = ids > 0
        inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        outputs = session.run(None, {key: inputs[key].astype(wanted[key]) for key in wanted})[0]
        if outputs.ndim == 2:
            return outputs
        sums = (mask[:, None, :].astype(np.float32) @ outputs)[:, 0]
        return sums / np.linalg.norm(sums, axis=1, keepdims=True)

    run([tokenizer.encode(text).ids for text in texts[:batch]])
    start = time.perf_counter()
    rows = [each.ids for each in tokenizer.encode_batch(texts)]
    order = np.argsort([-len(row) for row in rows], kind="stable")
    parts = [run([rows[i] for i in order[at : at + batch]]) for at in range(0, len(rows), batch)]
    outputs = np.concatenate(parts)[np.argsort(order)]
    return {"seconds": time.perf_counter() - start, "outputs": outputs.tolist()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", help="the model's name on the hub")
    parser.add_argument("path", type=Path, help="the folder to prepare, or the graph to run")
    parser.add_argument("--texts", type=Path, help="JSON Lines to score; without it, prepare")
    parser.add_argument("--published", help="a repository that has the model as ONNX")
    parser.add_argument("--batch", type=int, default=32)
    parser.add_argument("--threads", type=int, default=1)
    given = parser.parse_args()
    if not given.texts:
        prepare(given.name, given.published, given.path)
        return
    texts = [json.loads(line)["text"] for line in given.texts.read_text().splitlines()]
    print(json.dumps(score(given.name, given.path, texts, given.batch, given.threads)))


if __name__ == "__main__":
    main()
