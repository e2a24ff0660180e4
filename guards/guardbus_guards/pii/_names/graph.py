"""Builds the ONNX graph of a BERT or DistilBERT token classifier from its published weights.

The large matrices become 8-bit integers, one at a time, so the full-size model is never in memory.
The last layer works only on the tokens that may be names, as nothing reads the others after it.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray
from onnx import NodeProto, TensorProto, helper

Array: TypeAlias = NDArray[Any]

_CONTRIB = "com.microsoft"  # ONNX Runtime's fused operators
# With 127, sums of products overflow on x86 processors that lack the VNNI instructions.
_LARGEST_WEIGHT = 63


class _Layout(NamedTuple):
    """What an architecture calls its settings and weights."""

    layers: str
    heads: str
    activation: str
    layer: str
    projections: tuple[str, str, str]
    attended: tuple[str, str]  # a matrix, and the normalisation after it
    widened: str
    narrowed: tuple[str, str]


LAYOUTS = {
    "bert": _Layout(
        "num_hidden_layers",
        "num_attention_heads",
        "hidden_act",
        "bert.encoder.layer",
        ("attention.self.query", "attention.self.key", "attention.self.value"),
        ("attention.output.dense", "attention.output.LayerNorm"),
        "intermediate.dense",
        ("output.dense", "output.LayerNorm"),
    ),
    "distilbert": _Layout(
        "n_layers",
        "n_heads",
        "activation",
        "distilbert.transformer.layer",
        ("attention.q_lin", "attention.k_lin", "attention.v_lin"),
        ("attention.out_lin", "sa_layer_norm"),
        "ffn.lin1",
        ("ffn.lin2", "output_layer_norm"),
    ),
}


def can_build(config: Mapping[str, Any]) -> bool:
    layout = LAYOUTS.get(config.get("model_type", ""))
    return (
        layout is not None
        and config.get(layout.activation, "gelu") == "gelu"
        and config.get("position_embedding_type", "absolute") == "absolute"
    )


def _quantized(rows: Array, largest: int) -> tuple[Array, Array]:
    """Small integers, and a scale for each row. `rows` is overwritten."""
    scales = np.maximum(np.maximum(rows.max(axis=1), -rows.min(axis=1)), 1e-12) / largest
    rows /= scales[:, None]
    return np.rint(rows, out=rows).astype(np.int8), scales


class _Graph:
    """Each method adds operators, and gives the name of their result."""

    def __init__(self, read: Callable[[str], Array], epsilon: float) -> None:
        self.nodes: list[NodeProto] = []
        self.small: list[TensorProto] = []
        self.large: dict[str, Array] = {}
        self._read = read
        self._epsilon = epsilon

    def weight(self, name: str) -> Array:
        return self._read(name).astype(np.float32, copy=False)

    def constant(self, value: Array) -> str:
        name = f"constant{len(self.small)}"
        kind = helper.np_dtype_to_tensor_dtype(value.dtype)
        tensor = TensorProto(name=name, data_type=kind, dims=value.shape)
        if value.ndim < 2:
            tensor.raw_data = value.tobytes()
        else:  # handed over beside the graph, which spares two copies
            tensor.data_location = TensorProto.EXTERNAL
            tensor.external_data.add(key="location", value=name)
            self.large[name] = np.ascontiguousarray(value)
        self.small.append(tensor)
        return name

    def add(self, operator: str, *inputs: str | Array, **attributes: Any) -> str:
        names = [item if isinstance(item, str) else self.constant(item) for item in inputs]
        result = f"result{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [result], **attributes))
        return result

    def embedded(self, ids: str, name: str) -> str:
        table, scales = _quantized(self.weight(f"{name}.weight"), 127)
        rows = self.add("Cast", self.add("Gather", table, ids), to=TensorProto.FLOAT)
        return self.add("Mul", rows, self.add("Gather", scales[:, None], ids))

    def linear(self, value: str, name: str) -> str:
        matrix, scales = _quantized(self.weight(f"{name}.weight"), _LARGEST_WEIGHT)
        bias = self.weight(f"{name}.bias")
        return self.add("DynamicQuantizeMatMul", value, matrix.T, scales, "", bias, domain=_CONTRIB)

    def normalized(self, value: str, other: str, name: str) -> str:
        scale, bias = self.weight(f"{name}.weight"), self.weight(f"{name}.bias")
        total = self.add("Add", value, other)
        return self.add("LayerNormalization", total, scale, bias, epsilon=self._epsilon)


def build(
    config: Mapping[str, Any], read: Callable[[str], Array]
) -> tuple[bytes, dict[str, Array]]:
    """A graph from the `input_ids` of one text to the logits at its `wanted` positions.

    The matrices that it refers to come beside it. `read` gives a weight by its name.
    """
    family = config["model_type"]
    layout = LAYOUTS[family]
    graph = _Graph(read, config.get("layer_norm_eps", 1e-12))

    positions = graph.weight(f"{family}.embeddings.position_embeddings.weight")
    if family == "bert":
        positions += graph.weight("bert.embeddings.token_type_embeddings.weight")[0]
    length = graph.add("Shape", "input_ids", start=1)
    state = graph.normalized(
        graph.embedded("input_ids", f"{family}.embeddings.word_embeddings"),
        graph.add("Slice", positions, np.zeros(1, np.int64), length),
        f"{family}.embeddings.LayerNorm",
    )
    depth = config[layout.layers]
    for number in range(depth):
        layer = f"{layout.layer}.{number}."
        context = state
        if number == depth - 1:
            state = graph.add("Gather", state, "wanted", axis=1)
        sources = zip((state, context, context), layout.projections, strict=True)
        projected = [graph.linear(source, layer + name) for source, name in sources]
        mixed = graph.add(
            "MultiHeadAttention", *projected, num_heads=config[layout.heads], domain=_CONTRIB
        )
        matrix, norm = layout.attended
        state = graph.normalized(graph.linear(mixed, layer + matrix), state, layer + norm)
        wide = graph.add("Gelu", graph.linear(state, layer + layout.widened), domain=_CONTRIB)
        matrix, norm = layout.narrowed
        state = graph.normalized(graph.linear(wide, layer + matrix), state, layer + norm)
    scores = graph.add("MatMul", state, graph.weight("classifier.weight").T)
    logits = graph.add("Add", scores, graph.weight("classifier.bias"))

    ids = helper.make_tensor_value_info("input_ids", TensorProto.INT64, [1, "tokens"])
    wanted = helper.make_tensor_value_info("wanted", TensorProto.INT64, ["some"])
    output = helper.make_tensor_value_info(logits, TensorProto.FLOAT, None)
    model = helper.make_model(
        helper.make_graph(graph.nodes, family, [ids, wanted], [output], graph.small),
        opset_imports=[helper.make_opsetid("", 17), helper.make_opsetid(_CONTRIB, 1)],
        ir_version=8,
    )
    return model.SerializeToString(), graph.large
