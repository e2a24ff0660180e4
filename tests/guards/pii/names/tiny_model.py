"""Writes a very small token classifier, in the files and under the names that real ones have."""

import json
import string

import numpy as np
from onnx import TensorProto, helper, numpy_helper
from safetensors.numpy import save_file

LABELS = ["O", "B-PER", "B-LOC", "B-ORG"]
KNOWN = {
    "B-PER": ["Quill", "Vex", "Jordan", "Zoë", "Hudson"],
    "B-LOC": ["Leeds", "Oslo", "Norway"],
    "B-ORG": ["Acme"],
}
_CHARACTERS = [*string.ascii_letters, *string.digits, *string.punctuation]
VOCABULARY = [
    *("[PAD]", "[UNK]", "[CLS]", "[SEP]", "it", "ask", "call", "met", "order", "send", "and"),
    *_CHARACTERS,
    *(f"##{character}" for character in _CHARACTERS),
    *(word for words in KNOWN.values() for word in words),
]
WIDTH, HEADS, DEPTH, POSITIONS = 16, 2, 2, 64
LAYERS = {
    "bert": (
        "bert.encoder.layer",
        *("attention.self.query", "attention.self.key", "attention.self.value"),
        *("attention.output.dense", "intermediate.dense", "output.dense"),
        *("attention.output.LayerNorm", "output.LayerNorm"),
    ),
    "distilbert": (
        "distilbert.transformer.layer",
        *("attention.q_lin", "attention.k_lin", "attention.v_lin"),
        *("attention.out_lin", "ffn.lin1", "ffn.lin2", "sa_layer_norm", "output_layer_norm"),
    ),
}


def _one_hot():
    label_of = {word: LABELS.index(label) for label, words in KNOWN.items() for word in words}
    return np.eye(WIDTH, dtype=np.float32)[[label_of.get(word, 0) for word in VOCABULARY]]


def config(family="bert"):
    sizes = (
        ("num_hidden_layers", "num_attention_heads")
        if family == "bert"
        else ("n_layers", "n_heads")
    )
    return {
        "model_type": family,
        "id2label": {str(number): label for number, label in enumerate(LABELS)},
        "max_position_embeddings": POSITIONS,
        **dict(zip(sizes, (DEPTH, HEADS), strict=True)),
    }


def weights(family="bert", noise=0.0):
    """Without `noise`, the layers pass each word's label through."""
    chance = np.random.default_rng(0)

    def near(centre, *shape):
        return (centre + noise * chance.standard_normal(shape)).astype(np.float32)

    prefix, *names = LAYERS[family]
    layers = [f"{prefix}.{number}." for number in range(DEPTH)]
    made = {
        f"{family}.embeddings.word_embeddings.weight": near(_one_hot(), len(VOCABULARY), WIDTH),
        f"{family}.embeddings.position_embeddings.weight": near(0, POSITIONS, WIDTH),
        f"{family}.embeddings.token_type_embeddings.weight": near(0, 2, WIDTH),
        "classifier.weight": near(3 * np.eye(len(LABELS), WIDTH), len(LABELS), WIDTH),
        "classifier.bias": near(0, len(LABELS)),
    }
    for name in (layer + name for layer in layers for name in names[:6]):
        made |= {f"{name}.weight": near(0, WIDTH, WIDTH), f"{name}.bias": near(0, WIDTH)}
    for name in [f"{family}.embeddings.LayerNorm", *(at + n for at in layers for n in names[6:])]:
        made |= {f"{name}.weight": near(1, WIDTH), f"{name}.bias": near(0, WIDTH)}
    return made


def write(folder, family="bert", **changes):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config(family) | changes))
    (folder / "tokenizer_config.json").write_text('{"do_lower_case": false}')
    (folder / "vocab.txt").write_text("\n".join(VOCABULARY) + "\n", encoding="utf-8")
    save_file(weights(family), folder / "model.safetensors")
    return folder


def export(path):
    """The same answers from an ONNX file, with the inputs that exporters give one."""
    inputs = [
        helper.make_tensor_value_info(name, TensorProto.INT64, ["batch", "tokens"])
        for name in ("input_ids", "attention_mask", "token_type_ids")
    ]
    graph = helper.make_graph(
        [helper.make_node("Gather", ["table", "input_ids"], ["logits"])],
        "tiny",
        inputs,
        [helper.make_tensor_value_info("logits", TensorProto.FLOAT, None)],
        [numpy_helper.from_array(9 * _one_hot()[:, : len(LABELS)], "table")],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(model.SerializeToString())
