"""The B-spline's inner loops.

Nodes are float32 (z, y, x, 4), so the four neighbours along x fill one vector of 16 numbers. Numba does not
vectorise so short a loop, and the few vector operations below are therefore spelled out for LLVM.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, register_model

from regsure.compiled import compiled, inlined

_VECTOR = ir.VectorType(ir.FloatType(), 16)
_ONE, _HALF, _SIXTH = np.float32(1), np.float32(1 / 2), np.float32(1 / 6)


class _VectorType(types.Type):
    pass


_vector = _VectorType("regsure_vector")
register_model(_VectorType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _shuffled(builder: Any, vector: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.Constant(ir.VectorType(ir.IntType(32), 16), lanes))


def _spread(builder: Any, values: list[Any], lanes: list[int]) -> Any:
    vector = ir.Constant(_VECTOR, None)
    for lane, value in enumerate(values):
        vector = builder.insert_element(vector, value, ir.IntType(32)(lane))
    return _shuffled(builder, vector, lanes)


def _address(context: Any, builder: Any, kind: Any, nodes: Any, node: Any) -> Any:
    start = context.make_array(kind)(context, builder, nodes).data
    return builder.bitcast(builder.gep(start, [builder.mul(node, node.type(4))]), _VECTOR.as_pointer())


def _multiply_add(builder: Any, total: Any, weight: Any, vector: Any) -> Any:
    product = builder.fmul(_spread(builder, [weight], [0] * 16), vector, flags=["contract"])
    return builder.fadd(total, product, flags=["contract"])


@intrinsic
def _outer(typing: Any, weights: Any, components: Any) -> Any:
    """Four weights times four components."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first, second = ([builder.extract_value(group, index) for index in range(4)] for group in arguments)
        by_node = _spread(builder, first, [lane // 4 for lane in range(16)])
        return builder.fmul(by_node, _spread(builder, second, [lane % 4 for lane in range(16)]))

    four = types.UniTuple(types.float32, 4)
    return _vector(four, four), generate


@intrinsic
def _read_row(typing: Any, total: Any, weight: Any, nodes: Any, node: Any) -> Any:
    """`total` plus `weight` times the four nodes from `node` on."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        row = builder.load(_address(context, builder, nodes, *arguments[2:]), align=4, typ=_VECTOR)
        return _multiply_add(builder, arguments[0], arguments[1], row)

    return _vector(_vector, types.float32, nodes, types.intp), generate


@intrinsic
def _add_to_row(typing: Any, vector: Any, weight: Any, nodes: Any, node: Any) -> Any:
    """Add `weight` times `vector` to the four nodes from `node` on."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _address(context, builder, nodes, *arguments[2:])
        row = builder.load(address, align=4, typ=_VECTOR)
        builder.store(_multiply_add(builder, row, arguments[1], arguments[0]), address, align=4)

    return types.void(_vector, types.float32, nodes, types.intp), generate


@intrinsic
def _node_sum(typing: Any, first: Any, second: Any) -> Any:
    """The product of two vectors, summed over their four nodes."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        total = builder.fmul(*arguments)
        for turn in 8, 4:
            total = builder.fadd(total, _shuffled(builder, total, [(lane + turn) % 16 for lane in range(16)]))
        components = [builder.extract_element(total, ir.IntType(32)(lane)) for lane in range(3)]
        return context.make_tuple(builder, signature.return_type, components)

    return types.UniTuple(types.float32, 3)(_vector, _vector), generate


@inlined
def _weights(position: np.float32, count: int) -> tuple[int, tuple[np.float32, np.float32, np.float32, np.float32]]:
    """The first of the four nodes that reach a lattice position, and their weights."""
    inside = min(position, np.float32(count - 2)) if position > _ONE else _ONE
    cell = min(int(inside), count - 3)
    t = inside - np.float32(cell)
    s = _ONE - t
    first, last = s * s * s * _SIXTH, t * t * t * _SIXTH
    second = np.float32(2 / 3) + t * t * (t * _HALF - _ONE)
    return cell - 1, (first, second, _ONE - first - second - last, last)


@compiled
def locate(positions: np.ndarray, counts: np.ndarray, corners: np.ndarray, weights: np.ndarray) -> None:
    """For each lattice position, the index of its first node and its (3, 4) weights along x, y and z."""
    for point in range(len(positions)):
        corner = 0
        for axis in range(2, -1, -1):
            node, along = 0, (_ONE, _ONE - _ONE, _ONE - _ONE, _ONE - _ONE)
            if counts[axis] > 1:
                node, along = _weights(positions[point, axis], counts[axis])
            corner = corner * counts[axis] + node
            for index in range(4):
                weights[point, axis, index] = along[index]
        corners[point] = corner


@compiled
def evaluate(
    start: int,
    stop: int,
    nodes: np.ndarray,
    corners: np.ndarray,
    weights: np.ndarray,
    base: np.ndarray,
    out: np.ndarray,
) -> None:
    """`base` plus the spline, at each located point."""
    depth, height, width = nodes.shape[:3]
    ones, zeros = (_ONE, _ONE, _ONE, _ONE), (_ONE - _ONE, _ONE - _ONE, _ONE - _ONE, _ONE - _ONE)
    for point in range(np.uintp(start), np.uintp(stop)):
        total = _outer(zeros, zeros)
        for z in range(min(depth, 4)):
            for y in range(4):
                weight = weights[point, 2, z] * weights[point, 1, y]
                total = _read_row(total, weight, nodes, corners[point] + (z * height + y) * width)
        along_x = (weights[point, 0, 0], weights[point, 0, 1], weights[point, 0, 2], weights[point, 0, 3])
        value = _node_sum(total, _outer(along_x, ones))
        for axis in range(3):
            out[point, axis] = base[point, axis] + value[axis]


@compiled
def spread(
    start: int, stop: int, nodes: np.ndarray, corners: np.ndarray, weights: np.ndarray, values: np.ndarray
) -> None:
    """The transpose of `evaluate`: add each point's value to its nodes."""
    depth, height, width = nodes.shape[:3]
    for point in range(np.uintp(start), np.uintp(stop)):
        along_x = (weights[point, 0, 0], weights[point, 0, 1], weights[point, 0, 2], weights[point, 0, 3])
        row = _outer(along_x, (values[point, 0], values[point, 1], values[point, 2], _ONE - _ONE))
        for z in range(min(depth, 4)):
            for y in range(4):
                weight = weights[point, 2, z] * weights[point, 1, y]
                _add_to_row(row, weight, nodes, corners[point] + (z * height + y) * width)
