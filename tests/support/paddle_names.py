"""What PaddleNLP calls ERNIE-Doc's parameters."""

PARTS = {
    "word_embeddings": "word_emb",
    "distance_embeddings": "pos_emb",
    "embeddings.LayerNorm": "embeddings.norms.0",
    "distance_norm": "norms.1",
    "layer.": "layers.",
    "attention.self.query": "attn.q_proj",
    "attention.self.key": "attn.k_proj",
    "attention.self.value": "attn.v_proj",
    "attention.self.distance": "attn.r_proj",
    "attention.self.to_content.bias": "attn.r_w_bias",
    "attention.self.to_distance.bias": "attn.r_r_bias",
    "attention.output.dense": "attn.out_proj",
    "attention.output.LayerNorm": "norm1",
    "intermediate.dense": "ffn.linear1",
    "output.dense": "ffn.linear2",
    "output.LayerNorm": "norm2",
    "qa_outputs": "linear",
    "classifier": "linear",
}


def name_in_paddlenlp(name):
    for ours, theirs in PARTS.items():
        name = name.replace(ours, theirs)
    return name
