"""Operations that the kernels need and numba lacks: raw pointers, bit scans and SIMD vectors.

LLVM's loop vectorizer skips loops as short as a neighbourhood, so the vectors are explicit. They
are portable: LLVM splits them to fit the processor's registers.
"""

from collections.abc import Callable
from typing import Any

import numba.core.cgutils
from llvmlite import ir
from numba.extending import intrinsic

Pointer = Any
"""The address of an array's first element, indexed with no bounds check or wraparound."""

LANES = 8
"""Doubles per SIMD vector."""
INDEX_MASK = 2**32 - 1

_I32, _I64, _F64 = ir.IntType(32), ir.IntType(64), ir.DoubleType()
# numba has few type annotations.
cgutils: Any = numba.core.cgutils
types: Any = numba.core.types
_jit: Any = numba.njit
_intrinsic: Callable[[Callable[..., Any]], Any] = intrinsic
_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


def compile_kernel(function: Callable[..., Any]) -> Any:
    """Compile a function that Python calls, and cache the machine code if that is possible."""
    try:
        kernel = _jit(cache=True, **_OPTIONS)(function)
    except RuntimeError:  # Neither the package directory nor the user's cache is writable.
        return _jit(**_OPTIONS)(function)

    def call_kernel(*arguments: Any) -> Any:
        try:
            return kernel(*arguments)
        except OSError:  # Compilation succeeded, but writing the cache failed on a full disk.
            return kernel(*arguments)

    return call_kernel


def compile_helper(function: Callable[..., Any]) -> Any:
    """Compile a function that only kernels call."""
    return _jit(no_cpython_wrapper=True, **_OPTIONS)(function)


@_intrinsic
def to_pointer(_: Any, array: Any) -> Any:
    """Return a pointer to the data of a C-contiguous array."""

    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return context.make_array(array)(context, builder, args[0]).data

    return (types.CPointer(array.dtype)(array), emit_ir) if array.layout == "C" else None


@_intrinsic
def find_lowest_bit(_: Any, word: Any) -> Any:
    """Return the index of the lowest set bit of a nonzero 64-bit word."""

    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], cgutils.true_bit)

    return types.int64(types.int64), emit_ir


@_intrinsic
def find_max_cell(_: Any, gain: Any, dual: Any, root: Any, first: Any, end: Any, width: Any) -> Any:
    """Find the cell that maximizes gain[row, column] + dual[column] - dual[root + row].

    Positive doubles have the same order as their bit patterns, so each cell's index is packed
    into the low 32 bits of its value and one integer maximum finds both. The comparison is
    therefore accurate to six significant digits.

    Args:
        gain: Row-major matrix with `width` columns, a multiple of `LANES`.
        dual: Dual variables of the columns, followed from index `root` by those of the rows.
        first, end: The rows to search, `end` excluded.

    Returns:
        The flat index of the cell in `gain`. It is meaningful only if some value is positive.
    """

    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        gain, dual, root, first, end, width = args
        keys = ir.VectorType(_I64, LANES)
        best = cgutils.alloca_once(builder, keys)
        builder.store(keys([0] * LANES), best)
        with cgutils.for_range_slice(builder, first, end, _I64(1)) as (row, _):
            row_address = builder.gep(dual, [builder.add(root, row)])
            row_dual = _fill_vector(builder, builder.load(row_address))
            start = builder.mul(row, width)
            with cgutils.for_range_slice(builder, _I64(0), width, _I64(LANES)) as (column, _):
                cell = builder.add(start, column)
                terms = _load_vector(builder, gain, cell), _load_vector(builder, dual, column)
                bits = builder.bitcast(builder.fsub(builder.fadd(*terms), row_dual), keys)
                index = builder.or_(_fill_vector(builder, cell), keys(list(range(LANES))))
                key = builder.or_(builder.and_(bits, keys([~INDEX_MASK] * LANES)), index)
                old = builder.load(best)
                builder.store(builder.select(builder.icmp_signed(">", key, old), key, old), best)
        reduce = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(_I64, [keys]), f"llvm.vector.reduce.smax.v{LANES}i64"
        )
        return builder.and_(builder.call(reduce, [builder.load(best)]), _I64(INDEX_MASK))

    return types.int64(gain, dual, *[types.int64] * 4), emit_ir


@_intrinsic
def add_masked(_: Any, values: Any, start: Any, word: Any, amount: Any) -> Any:
    """Add `amount` to values[start + b] for each set bit b of the 64-bit `word`."""

    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values, start, word, amount = args
        for offset in range(0, 64, LANES):
            byte = builder.trunc(builder.lshr(word, _I64(offset)), ir.IntType(LANES))
            mask = builder.bitcast(byte, ir.VectorType(ir.IntType(1), LANES))
            index = builder.add(start, _I64(offset))
            old = _load_vector(builder, values, index)
            new = builder.fadd(old, _fill_vector(builder, amount))
            _store_vector(builder, values, index, builder.select(mask, new, old))

    return types.void(values, types.int64, types.int64, types.float64), emit_ir


@_intrinsic
def relax_arc(_: Any, labels: Any, tail: Any, head: Any, length: Any, radii: Any, hop: Any) -> Any:
    """Set labels[head] = min(labels[head], labels[tail] + length) in `LANES` searches at once.

    Args:
        labels: Tentative distances, shape (node_count, LANES).
        radii: Maximum distance of each search, shape (LANES,).
        hop: Length of the shortest edge at `head`.

    Returns:
        1 if some label decreased and, with `hop` added, is within its radius; otherwise 0.
    """

    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        labels, tail, head, length, radii, hop = args
        index = builder.mul(head, _I64(LANES))
        old = _load_vector(builder, labels, index)
        source = _load_vector(builder, labels, builder.mul(tail, _I64(LANES)))
        new = builder.fadd(source, _fill_vector(builder, length))
        decreased = builder.fcmp_ordered("<", new, old)
        _store_vector(builder, labels, index, builder.select(decreased, new, old))
        next_label = builder.fadd(new, _fill_vector(builder, hop))
        in_radius = builder.fcmp_ordered("<=", next_label, _load_vector(builder, radii, _I64(0)))
        lanes = builder.bitcast(builder.and_(decreased, in_radius), ir.IntType(LANES))
        return builder.zext(builder.icmp_unsigned("!=", lanes, lanes.type(0)), _I64)

    integer, real = types.int64, types.float64
    return integer(labels, integer, integer, real, radii, real), emit_ir


def _fill_vector(builder: Any, value: Any) -> Any:
    undefined = ir.VectorType(value.type, LANES)(ir.Undefined)
    first_lane = builder.insert_element(undefined, value, _I32(0))
    return builder.shuffle_vector(first_lane, undefined, ir.VectorType(_I32, LANES)([0] * LANES))


def _get_vector_address(builder: Any, pointer: Any, index: Any) -> Any:
    return builder.bitcast(builder.gep(pointer, [index]), ir.VectorType(_F64, LANES).as_pointer())


def _load_vector(builder: Any, pointer: Any, index: Any) -> Any:
    return builder.load(_get_vector_address(builder, pointer, index), align=8)


def _store_vector(builder: Any, pointer: Any, index: Any, vector: Any) -> None:
    builder.store(vector, _get_vector_address(builder, pointer, index), align=8)
