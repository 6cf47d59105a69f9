"""Arithmetic on 16 float32 numbers at once, for kernels.

Numba does not vectorise so short a loop, so these few operations are spelled out for LLVM, which fits them to any
processor. Nothing here checks bounds.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, register_model

from regsure.compiled import inlined

LANES = 16
_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_ZEROS = (np.float32(0),) * 4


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


def _address(context: Any, builder: Any, kind: Any, array: Any, first: Any) -> Any:
    start = context.make_array(kind)(context, builder, array).data
    return builder.bitcast(builder.gep(start, [first]), _VECTOR.as_pointer())


def _multiply_add(builder: Any, total: Any, weight: Any, vector: Any) -> Any:
    product = builder.fmul(_spread(builder, [weight], [0] * 16), vector, flags=["contract"])
    return builder.fadd(total, product, flags=["contract"])


@intrinsic
def outer(typing: Any, weights: Any, components: Any) -> Any:
    """Four weights times four components."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first, second = ([builder.extract_value(group, index) for index in range(4)] for group in arguments)
        repeated = _spread(builder, first, [lane // 4 for lane in range(16)])
        return builder.fmul(repeated, _spread(builder, second, [lane % 4 for lane in range(16)]))

    four = types.UniTuple(types.float32, 4)
    return _vector(four, four), generate


@intrinsic
def add_from(typing: Any, total: Any, weight: Any, array: Any, first: Any) -> Any:
    """`total` plus `weight` times the 16 numbers of a float32 array from the flat index `first` on."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        row = builder.load(_address(context, builder, array, *arguments[2:]), align=4, typ=_VECTOR)
        return _multiply_add(builder, arguments[0], arguments[1], row)

    return _vector(_vector, types.float32, array, types.intp), generate


@intrinsic
def add_into(typing: Any, vector: Any, weight: Any, array: Any, first: Any) -> Any:
    """Add `weight` times `vector` to the 16 numbers of a float32 array from the flat index `first` on."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _address(context, builder, array, *arguments[2:])
        row = builder.load(address, align=4, typ=_VECTOR)
        builder.store(_multiply_add(builder, row, arguments[1], arguments[0]), address, align=4)

    return types.void(_vector, types.float32, array, types.intp), generate


@intrinsic
def sum_of_fours(typing: Any, first: Any, second: Any) -> Any:
    """The product of two vectors, summed over its four groups of four; the first three of those sums."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        total = builder.fmul(*arguments)
        for turn in 8, 4:
            total = builder.fadd(total, _shuffled(builder, total, [(lane + turn) % 16 for lane in range(16)]))
        components = [builder.extract_element(total, ir.IntType(32)(lane)) for lane in range(3)]
        return context.make_tuple(builder, signature.return_type, components)

    return types.UniTuple(types.float32, 3)(_vector, _vector), generate


@inlined
def zeros() -> Any:
    return outer(_ZEROS, _ZEROS)
