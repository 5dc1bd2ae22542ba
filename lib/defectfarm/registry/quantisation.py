"""Turns the large matrix products of an exported transformer into 8-bit ones."""

import numpy as np
import onnx
from onnx.helper import make_node
from onnx.numpy_helper import from_array, to_array

from defectfarm.registry.runtime import INT8

_FEWEST_WEIGHTS = 2**16
_LARGEST_WEIGHT = 63
"""With the eighth bit, sums overflow on a CPU without VNNI."""
_CONSTANTS = {
    "int8.axes": np.array([-1]),
    "int8.least": np.float32(1e-6),
    "int8.step": np.float32(1 / 127),
    "int8.zero": np.uint8(128),
}


def to_int8(content: bytes) -> bytes | None:
    """None if it has no such product.

    Each token has its own scale. ONNX Runtime's quantisers give a whole batch one, so an answer
    would depend on the other images, and DINOv2's few huge tokens would drown the rest.
    """
    model = onnx.shape_inference.infer_shapes(onnx.load_from_string(content))
    graph, nodes = model.graph, []
    weights = {tensor.name: tensor for tensor in graph.initializer if len(tensor.dims) == 2}
    # A head's products have no axis of tokens, and stay as they are.
    ranks = {value.name: len(value.type.tensor_type.shape.dim) for value in graph.value_info}
    replaced = set()
    for node in graph.node:
        matrix = weights.get(node.input[1]) if node.op_type == "MatMul" else None
        if matrix and np.prod(matrix.dims) >= _FEWEST_WEIGHTS and ranks.get(node.input[0]) == 3:
            nodes += _product(node.input[0], matrix.name, node.output[0])
            replaced.add(matrix.name)
        else:
            nodes.append(node)
    if not replaced:
        return None
    used = {name for node in nodes for name in node.input}
    tensors = [tensor for tensor in graph.initializer if tensor.name in used]
    tensors += [from_array(np.asarray(value), name) for name, value in _CONSTANTS.items()]
    for name in sorted(replaced):
        values = to_array(weights[name])
        scales = np.abs(values).max(0).clip(1e-12) / _LARGEST_WEIGHT
        tensors.append(from_array((values / scales).round().astype(np.int8), f"{name}.int8"))
        tensors.append(from_array(scales, f"{name}.scales"))
    graph.CopyFrom(onnx.helper.make_graph(nodes, graph.name, graph.input, graph.output, tensors))
    model.opset_import.add(domain="com.microsoft", version=1)
    model.metadata_props.add(key=INT8, value="true")
    return bytes(model.SerializeToString())


def _product(tokens: str, matrix: str, result: str) -> list[onnx.NodeProto]:
    sizes, largest, scale, scaled, codes, product = (f"{result}.{n}" for n in range(6))
    operands = [codes, f"{matrix}.int8", "int8.step", f"{matrix}.scales", "int8.zero"]
    return [
        make_node("Abs", [tokens], [sizes]),
        make_node("ReduceMax", [sizes, "int8.axes"], [largest]),
        make_node("Max", [largest, "int8.least"], [scale]),
        make_node("Div", [tokens, scale], [scaled]),
        make_node("QuantizeLinear", [scaled, "int8.step", "int8.zero"], [codes]),
        make_node("MatMulIntegerToFloat", operands, [product], domain="com.microsoft"),
        make_node("Mul", [product, scale], [result]),
    ]
