"""ERNIE-Doc against a PyTorch model written from its description. That model has the parts that
the program leaves out: task embeddings, padding, and the shift from scores by distance to scores by
key. The program reads the same weights from files in Paddle's layout."""

import json
import struct

import pytest
import torch
from oracles import PLAIN, assert_match, by_step, last_gradients, saved
from program import run, write
from texts import events, train_text, windows
from torch.nn import functional

LAYERS, WIDTH, HEADS, WINDOW, MEMORY, WORDS = 2, 16, 2, 32, 12, 90
LINEAR = {
    "query": "self.query",
    "key": "self.key",
    "value": "self.value",
    "pos": "self.distance",
    "output": "output.dense",
}


def make_weights():
    """Paddle's variables, and our name for each that we have."""
    shapes = {
        "word_embedding": (WORDS, WIDTH),
        "pos_embedding": (2 * WINDOW + MEMORY, WIDTH),
        "task_embedding": (3, WIDTH),
        "cls_mrc_out_w": (WIDTH, 2),
        "cls_mrc_out_b": (2,),
    }
    names = {
        "word_embedding": "ernie_doc.embeddings.word_embeddings.weight",
        "pos_embedding": "ernie_doc.embeddings.distance_embeddings.weight",
        "cls_mrc_out_w": "qa_outputs.weight",
        "cls_mrc_out_b": "qa_outputs.bias",
    }

    def add(name, ours, shape):
        endings = (".w_0", ".b_0") if len(shape) == 2 else ("_scale", "_bias")
        shapes.update({name + endings[0]: shape, name + endings[1]: shape[-1:]})
        if ours:
            names.update(
                {
                    name + endings[0]: f"ernie_doc.{ours}.weight",
                    name + endings[1]: f"ernie_doc.{ours}.bias",
                }
            )

    for stream, ours in {
        "emb": "embeddings.LayerNorm",
        "r_pos": "embeddings.distance_norm",
        "r_task": None,
    }.items():
        add(f"pre_encoder_{stream}_layer_norm", ours, (WIDTH,))
    for n in range(LAYERS):
        theirs, ours = f"encoder_layer_{n}", f"encoder.layer.{n}"
        for part in *LINEAR, "task":
            add(
                f"{theirs}_multi_head_att_{part}_fc",
                part in LINEAR and f"{ours}.attention.{LINEAR[part]}",
                (WIDTH, WIDTH),
            )
        shapes.update({f"{theirs}_multi_head_att_r_{letter}_bias": (WIDTH,) for letter in "wrt"})
        names[f"{theirs}_multi_head_att_r_w_bias"] = (
            f"ernie_doc.{ours}.attention.self.to_content.bias"
        )
        names[f"{theirs}_multi_head_att_r_r_bias"] = (
            f"ernie_doc.{ours}.attention.self.to_distance.bias"
        )
        add(f"{theirs}_post_att_layer_norm", f"{ours}.attention.output.LayerNorm", (WIDTH,))
        add(f"{theirs}_ffn_fc_0", f"{ours}.intermediate.dense", (WIDTH, 4 * WIDTH))
        add(f"{theirs}_ffn_fc_1", f"{ours}.output.dense", (4 * WIDTH, WIDTH))
        add(f"{theirs}_post_ffn_layer_norm", f"{ours}.output.LayerNorm", (WIDTH,))
    torch.manual_seed(1)
    return {
        name: (0.3 * torch.randn(shape) + name.endswith("_scale")).requires_grad_()
        for name, shape in shapes.items()
    }, names


def write_paddle_folder(weights):
    for name, tensor in weights.items():
        description = bytes([8, 5, *(byte for size in tensor.shape for byte in (16, size))])
        write(
            f"start/params/{name}",
            struct.pack("<IQII", 0, 0, 0, len(description))
            + description
            + tensor.detach().numpy().tobytes(),
        )
    sizes = {
        "hidden_size": WIDTH,
        "num_hidden_layers": LAYERS,
        "num_attention_heads": HEADS,
        "vocab_size": WORDS,
        "max_position_embeddings": WINDOW,
        "memory_len": MEMORY,
    }
    write("start/ernie_config.json", json.dumps({**sizes, "hidden_act": "gelu", "epsilon": 1e-12}))


class ErnieDoc:
    def __init__(self, weights):
        self.weights = weights

    def linear(self, name, x):
        return x @ self.weights[f"{name}.w_0"] + self.weights[f"{name}.b_0"]

    def norm(self, name, x, epsilon):
        return functional.layer_norm(
            x,
            [WIDTH],
            self.weights[f"{name}_layer_norm_scale"],
            self.weights[f"{name}_layer_norm_bias"],
            epsilon,
        )

    def attend(self, name, x, memory, streams, allowed):
        def heads(tensor):
            return tensor.view(len(tensor), HEADS, -1).transpose(0, 1)

        def score(letter, part, keys):
            q = self.linear(f"{name}_query_fc", x) + self.weights[f"{name}_r_{letter}_bias"]
            return heads(q) @ heads(self.linear(f"{name}_{part}_fc", keys)).transpose(1, 2)

        both = torch.cat([memory, x])
        shifted = (
            score("r", "pos", streams[0])
            .flatten(1)[:, WINDOW:]
            .view(HEADS, WINDOW, -1)[..., : len(both)]
        )
        scores = (score("w", "key", both) + shifted + score("t", "task", streams[1])) / (
            WIDTH // HEADS
        ) ** 0.5
        mixed = (scores - 1e9 * ~allowed).softmax(2) @ heads(self.linear(f"{name}_value_fc", both))
        return self.linear(f"{name}_output_fc", mixed.transpose(0, 1).flatten(1))

    def __call__(self, ids, memories, size, remembered):
        """Of a padded window, `size` tokens are real, and of the memory the last `remembered`."""
        places = [*range(2 * WINDOW + MEMORY - 1, WINDOW - 1, -1), *range(WINDOW)]
        streams = (
            self.norm("pre_encoder_r_pos", self.weights["pos_embedding"][places], 1e-5),
            self.norm(
                "pre_encoder_r_task", self.weights["task_embedding"][[0] * (MEMORY + WINDOW)], 1e-5
            ),
        )
        keys = torch.arange(-MEMORY, WINDOW)
        allowed = (keys[MEMORY:, None] < size) & (keys < size) & (keys >= -remembered)
        x, outputs = self.norm("pre_encoder_emb", self.weights["word_embedding"][ids], 1e-5), []
        for n, memory in enumerate(memories):
            name = f"encoder_layer_{n}"
            x = self.norm(
                f"{name}_post_att",
                x + self.attend(f"{name}_multi_head_att", x, memory, streams, allowed),
                1e-12,
            )
            inner = functional.gelu(self.linear(f"{name}_ffn_fc_0", x))
            x = self.norm(f"{name}_post_ffn", x + self.linear(f"{name}_ffn_fc_1", inner), 1e-12)
            outputs.append(x.detach())
        return x @ self.weights["cls_mrc_out_w"] + self.weights["cls_mrc_out_b"], torch.stack(
            outputs
        )


@pytest.mark.parametrize("parity", [True, False], ids=["original", "reset"])
def test_losses_memory_and_gradients_of_consecutive_windows_match_pytorch(parity):
    weights, names = make_weights()
    write_paddle_folder(weights)
    data = "data.train=synth:4,before=45"
    train_text("ernie_doc", data, output="words")
    settings = [
        *PLAIN,
        data,
        "model.init=start",
        "model.tokenizer=words",
        f"model.memory={MEMORY}",
        f"model.parity={parity}",
        "data.doc_stride=20",
    ]
    settings += [
        "train.batch_size=2",
        "train.learning_rate=0",
        "train.beta1=0",
        "train.clip=0",
        "train.log_every=1",
        "train.recompute=true",
    ]
    model, memories = ErnieDoc(weights), torch.zeros(2, LAYERS, MEMORY, WIDTH)
    batches = by_step(windows("ernie_doc", *settings))
    assert len(batches) == 6
    first_logits = []
    for step, batch in enumerate(batches):
        losses = []
        for window in batch:
            lane, size = window["lane"], sum(token != "[PAD]" for token in window["tokens"])
            ids = window["ids"] + [0] * (WINDOW - len(window["ids"]))
            logits, outputs = model(
                ids, memories[lane].clone(), size, MEMORY * (parity or step % 3 > 0)
            )
            used = WINDOW if parity else size
            memories[lane] = torch.cat([memories[lane], outputs[:, :used]], 1)[:, -MEMORY:]
            losses.append(
                functional.cross_entropy(
                    logits[:used].T, torch.tensor([window["start"], window["end"]])
                )
            )
            first_logits += logits[:size, 0].tolist() * (lane == 0 and step < 3)
        loss = sum(losses) / 2
        gradients = dict(
            zip(names, torch.autograd.grad(loss, [weights[name] for name in names]), strict=True)
        )

        train_text("ernie_doc", *settings, f"train.max_steps={step + 1}")
        assert events("train")[-1]["recent"]["loss"] == pytest.approx(loss.item(), abs=1e-4)
        assert (saved(name="optimizer")["memory"] - memories.flatten(1)).abs().max() < 1e-4
        assert_match(
            last_gradients(),
            {
                names[name]: g.T if name.endswith(("w_0", "_w")) else g
                for name, g in gradients.items()
            },
        )

    run("eval", "out/model", "synth:2,before=45", "answer.output=answers")
    with open("answers/nbest_predictions.json") as file:
        for span in json.load(file)["0"]:
            assert min(abs(span["start_logit"] - logit) for logit in first_logits) < 1e-4
