"""A short vector that compiled loops keep in the processor's registers.

LLVM vectorises only the innermost loop, so a sum over the inputs would go through
memory for each of them. Lanes hold that sum for a whole tile of rows. They take
arithmetic, ``abs`` and ``math.sqrt``, with a number standing for equal lanes. LLVM
maps them to the registers of any processor.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import extending, types
from numba.extending import models, overload, register_model
from numpy.polynomial import Chebyshev, Polynomial

#: The most that lanes take on any processor. Room for them is a multiple of this.
BYTES = 256
# Four of the widest registers, so that one's latency hides behind the others' work.
# With more, the values of a loop would spill to memory.
_OWN_BYTES = BYTES if binding.get_host_cpu_features().get("avx512f") else BYTES // 2
_FLAGS = ("contract", "nsz")
_INT, _LOG_2 = ir.IntType(32), math.log(2)
# Its functions lose their first parameter, which the type hints do not know.
intrinsic: Callable[[Callable[..., Any]], Any] = extending.intrinsic


class Lanes(types.Type):
    """The Numba type of four registers of float32 or float64."""

    def __init__(self, dtype: Any) -> None:
        self.dtype, self.count = dtype, 8 * _OWN_BYTES // dtype.bitwidth
        super().__init__(f"Lanes({dtype})")


@register_model(Lanes)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Lanes) -> None:
        entry = manager.lookup(kind.dtype).get_value_type()
        super().__init__(manager, kind, ir.VectorType(entry, kind.count))


def _repeated(builder: Any, value: Any, count: int) -> Any:
    vector = ir.VectorType(value.type, count)(ir.Undefined)
    first = builder.insert_element(vector, value, _INT(0))
    return builder.shuffle_vector(first, vector, ir.VectorType(_INT, count)(None))


def _built_in(builder: Any, name: str, result: Any, *values: Any, **flags: Any) -> Any:
    """Call one of LLVM's own functions, whose name ends in the vector's type."""
    kind = ir.FunctionType(result, [value.type for value in values])
    vector = next(v.type for v in values if isinstance(v.type, ir.VectorType))
    name = f"llvm.{name}.v{vector.count}{vector.element.intrinsic_name}"
    return builder.call(
        builder.module.declare_intrinsic(name, (), kind), values, **flags
    )


def _lanewise(build: Callable[..., Any], *kinds: Any) -> Any:
    """Return the signature and the code of an operation on lanes and numbers."""
    lanes = next(kind for kind in kinds if isinstance(kind, Lanes))

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        def as_lanes(value: Any, kind: Any) -> Any:
            if kind == lanes:
                return value
            number = context.cast(builder, value, kind, lanes.dtype)
            return _repeated(builder, number, lanes.count)

        return build(builder, *map(as_lanes, values, kinds, strict=True))

    return lanes(*kinds), generate


def _add_operator(function: Any, in_place: Any, instruction: str) -> None:
    @intrinsic
    def apply(_: Any, a: Any, b: Any) -> Any:
        return _lanewise(
            lambda builder, *ab: getattr(builder, instruction)(*ab, flags=_FLAGS), a, b
        )

    def choose(a, b):  # type: ignore[no-untyped-def]
        if isinstance(a, Lanes) or isinstance(b, Lanes):
            return lambda a, b: apply(a, b)
        return None

    overload(function)(choose)
    overload(in_place)(choose)


def _add_function(function: Any, name: str) -> None:
    @intrinsic
    def apply(_: Any, a: Any) -> Any:
        return _lanewise(lambda builder, a: _built_in(builder, name, a.type, a), a)

    overload(function)(lambda a: (lambda a: apply(a)) if isinstance(a, Lanes) else None)


_add_operator(operator.add, operator.iadd, "fadd")
_add_operator(operator.sub, operator.isub, "fsub")
_add_operator(operator.mul, operator.imul, "fmul")
_add_operator(operator.truediv, operator.itruediv, "fdiv")
_add_function(abs, "fabs")
_add_function(math.sqrt, "sqrt")


def _selection(relation: str) -> Any:
    def build(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
        return builder.select(builder.fcmp_ordered(relation, a, b), then, otherwise)

    @intrinsic
    def select(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
        return _lanewise(build, a, b, then, otherwise)

    return select


#: ``where_equal(a, b, then, otherwise)``, lane by lane; and the same where a < b.
where_equal, where_less = _selection("=="), _selection("<")


@intrinsic
def zeros(_: Any, like: Any) -> Any:
    """Return lanes of 0 in the precision of an array or a pointer."""
    lanes = Lanes(like.dtype)
    return lanes(like), lambda context, *_: context.get_value_type(lanes)(None)


@intrinsic
def count(_: Any, like: Any) -> Any:
    """Return the number of lanes in that precision."""
    number = Lanes(like.dtype).count
    return types.intp(like), lambda context, *_: context.get_constant(
        types.intp, number
    )


@intrinsic
def total(_: Any, lanes: Any) -> Any:
    """Return the sum of the lanes."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        entry, flags = values[0].type.element, ("reassoc", "nsz")
        return _built_in(
            builder, "vector.reduce.fadd", entry, entry(0), *values, fastmath=flags
        )

    return lanes.dtype(lanes), generate


@intrinsic
def largest(_: Any, lanes: Any) -> Any:
    """Return the largest of the lanes, of which none may be NaN."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        entry, flags = values[0].type.element, ("nnan", "nsz")
        return _built_in(builder, "vector.reduce.fmax", entry, *values, fastmath=flags)

    return lanes.dtype(lanes), generate


@intrinsic
def at(_: Any, matrix: Any, i: Any, j: Any) -> Any:
    """Return a pointer to entry (i, j) of a matrix in C order.

    A helper that took the matrix itself would count references to it, at more cost than
    its work. Take the pointer within the loop, which keeps the matrix alive.
    """
    assert (matrix.ndim, matrix.layout) == (2, "C")

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        array = context.make_array(matrix)(context, builder, values[0])
        row = builder.mul(values[1], builder.extract_value(array.shape, 1))
        return builder.gep(array.data, [builder.add(row, values[2])])

    return types.CPointer(matrix.dtype)(matrix, types.intp, types.intp), generate


@intrinsic
def load(_: Any, pointer: Any, offset: Any) -> Any:
    """Return the lanes from ``pointer[offset]`` on. They must lie within the matrix."""
    lanes = Lanes(pointer.dtype)

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        kind = context.get_value_type(lanes).as_pointer()
        first = builder.gep(values[0], [values[1]])
        return builder.load(builder.bitcast(first, kind), align=4)

    return lanes(pointer, types.intp), generate


@intrinsic
def store(_: Any, pointer: Any, lanes: Any) -> Any:
    """Write lanes from a pointer on. They must lie within the matrix."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> None:
        first = builder.bitcast(values[0], values[1].type.as_pointer())
        builder.store(values[1], first, align=4)

    return types.none(pointer, Lanes(pointer.dtype)), generate


@intrinsic
def _scaled(_: Any, lanes: Any, powers: Any) -> Any:
    """Return the lanes times 2^k, where k is in the last bits of ``powers``."""

    def build(builder: Any, vector: Any, powers: Any) -> Any:
        bits = ir.VectorType(ir.IntType(lanes.dtype.bitwidth), lanes.count)
        shift = bits([np.finfo(lanes.dtype.name).nmant] * lanes.count)
        moved = builder.shl(builder.bitcast(powers, bits), shift)
        scaled = builder.add(builder.bitcast(vector, bits), moved)
        return builder.bitcast(scaled, vector.type)

    return _lanewise(build, lanes, powers)


def decay(distances: Any) -> Any:
    """Return exp(-max(distances, 0)) of lanes, in a compiled loop."""
    raise NotImplementedError


@overload(decay, jit_options={"forceinline": True})
def _decay(distances):  # type: ignore[no-untyped-def]
    """Write it as 2^k times a polynomial; libm's call would stay scalar."""
    limits = np.finfo(distances.dtype.name)
    # The cutoffs keep products of two results clear of slow subnormal numbers.
    degree, cutoff = (5, 40.0) if limits.bits == 32 else (11, 300.0)
    # The terms of (exp(-r) - 1) / r, so that exp(0) is exactly 1.
    series = Polynomial([(-1) ** k / math.factorial(k) for k in range(1, 20)])
    economised = series.convert([-_LOG_2 / 2, _LOG_2 / 2], Chebyshev).truncate(degree)
    terms = np.append(economised.convert(kind=Polynomial).coef[::-1], 1)
    # A sum with this is rounded to a whole number, and has that in its last bits.
    rounder = 1.5 * 2.0**limits.nmant

    def compute(distances):  # type: ignore[no-untyped-def]
        x = where_less(distances, 0, 0, distances)
        x = where_less(cutoff, x, cutoff, x)
        powers = x * (-1 / _LOG_2) + rounder
        rest = x + (powers - rounder) * _LOG_2
        value = terms[0] * rest + terms[1]
        for k in range(2, len(terms)):
            value = value * rest + terms[k]
        return _scaled(value, powers)

    return compute
