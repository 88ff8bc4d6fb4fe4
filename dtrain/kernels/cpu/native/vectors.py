"""Operators and primitives on vectors of LANES floats.

A load or store takes the count of floats left in its run and touches no more than those. So an
edge goes through the same arithmetic as the middle, and gets the same bits.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types

from dtrain.kernels.cpu.native.language import (
    F32,
    I8,
    I32,
    I64,
    MASK_TYPE,
    VECTOR,
    VECTOR_TYPE,
    Bytes,
    Float,
    Floats,
    Int,
    Ints,
    Mask,
    Vector,
    call,
    lanes_of,
    primitive,
    register_lowering,
    splat,
)
from dtrain.kernels.cpu.target import HAS_AVX512, LANES

INT_VECTOR = ir.VectorType(I32, LANES)
STREAM_AHEAD = 32 * LANES
UNCACHED_FROM = 400_000
SUFFIX = f"v{LANES}f32"
OPERANDS = [(VECTOR_TYPE, VECTOR_TYPE), (VECTOR_TYPE, types.Number), (types.Number, VECTOR_TYPE)]


def _register_arithmetic(instruction: str, *operators: Any) -> None:
    def emit(builder: ir.IRBuilder, left: Vector, right: Vector) -> Vector:
        return getattr(builder, instruction)(left, right)

    for each in operators:
        register_lowering(each, emit, OPERANDS)


def _register_comparison(symbol: str, comparison: Any) -> None:
    def emit(builder: ir.IRBuilder, left: Vector, right: Vector) -> Mask:
        compare = builder.fcmp_unordered if symbol == "!=" else builder.fcmp_ordered
        return compare(symbol, left, right)

    register_lowering(comparison, emit, OPERANDS)


def _either(builder: ir.IRBuilder, left: Mask, right: Mask) -> Mask:
    return builder.or_(left, right)


_register_arithmetic("fadd", operator.add, operator.iadd)
_register_arithmetic("fsub", operator.sub, operator.isub)
_register_arithmetic("fmul", operator.mul, operator.imul)
_register_arithmetic("fdiv", operator.truediv)
_register_comparison("<", operator.lt)
_register_comparison(">", operator.gt)
_register_comparison("==", operator.eq)
_register_comparison("!=", operator.ne)
register_lowering(operator.or_, _either, [(MASK_TYPE, MASK_TYPE)])


# Arithmetic


@primitive
def full(builder: ir.IRBuilder, value: Vector) -> Vector:
    return value


@primitive
def where(builder: ir.IRBuilder, mask: Mask, chosen: Vector, otherwise: Vector) -> Vector:
    return builder.select(mask, chosen, otherwise)


@primitive
def fma(builder: ir.IRBuilder, left: Vector, right: Vector, addend: Vector) -> Vector:
    return call(builder, f"llvm.fmuladd.{SUFFIX}", VECTOR, left, right, addend)


@primitive
def sqrt(builder: ir.IRBuilder, x: Vector) -> Vector:
    return call(builder, f"llvm.sqrt.{SUFFIX}", VECTOR, x)


@primitive
def lane_sum(builder: ir.IRBuilder, x: Vector) -> Float:
    return call(builder, f"llvm.vector.reduce.fadd.{SUFFIX}", F32, F32(0), x)


@primitive
def lane_max(builder: ir.IRBuilder, x: Vector) -> Float:
    return call(builder, f"llvm.vector.reduce.fmax.{SUFFIX}", F32, x)


@primitive
def first_lanes(builder: ir.IRBuilder, count: Int) -> Mask:
    count = builder.select(builder.icmp_signed("<", count, I64(LANES)), count, I64(LANES))
    limit = splat(builder, builder.trunc(count, I32))
    return builder.icmp_signed("<", lanes_of(I32, list(range(LANES))), limit)


# Memory


def _vector_at(builder: ir.IRBuilder, pointer: ir.Value, index: ir.Value, of: ir.Type) -> ir.Value:
    place = builder.gep(pointer, [index], source_etype=of)
    return builder.bitcast(place, ir.VectorType(of, LANES).as_pointer())


def _masked_load(builder: ir.IRBuilder, place: ir.Value, mask: ir.Value, of: ir.Type) -> ir.Value:
    vector = ir.VectorType(of, LANES)
    name = f"llvm.masked.load.v{LANES}{of.intrinsic_name}.p0"
    return call(builder, name, vector, place, I32(1), mask, vector(None))


def _load(builder: ir.IRBuilder, place: ir.Value, count: ir.Value, of: ir.Type) -> ir.Value:
    vector, loaded = ir.VectorType(of, LANES), []
    with builder.if_else(builder.icmp_signed(">=", count, I64(LANES)), True) as (whole, edge):
        with whole:
            loaded.append((builder.load(place, align=1, typ=vector), builder.block))
        with edge:
            mask = first_lanes(builder, count)
            loaded.append((_masked_load(builder, place, mask, of), builder.block))
    result = builder.phi(vector)
    for value, block in loaded:
        result.add_incoming(value, block)
    return result


@primitive
def load(builder: ir.IRBuilder, source: Floats, index: Int, count: Int) -> Vector:
    """Lanes beyond `count` are zero."""
    return _load(builder, _vector_at(builder, source, index, F32), count, F32)


@primitive
def load_bytes(builder: ir.IRBuilder, source: Bytes, index: Int, count: Int) -> Vector:
    return builder.uitofp(_load(builder, _vector_at(builder, source, index, I8), count, I8), VECTOR)


@primitive
def load_between(builder: ir.IRBuilder, source: Floats, index: Int, low: Int, high: Int) -> Vector:
    """Only the lanes from `low` up to `high`; the others are zero."""
    mask = builder.and_(first_lanes(builder, high), builder.not_(first_lanes(builder, low)))
    return _masked_load(builder, _vector_at(builder, source, index, F32), mask, F32)


@primitive
def gather(builder: ir.IRBuilder, source: Floats, offsets: Ints, index: Int) -> Vector:
    """source[offsets[index]], source[offsets[index + 1]], ..."""
    result = VECTOR(None)
    for lane in range(LANES):
        offset = element(builder, offsets, builder.add(index, I64(lane)), I64)
        result = builder.insert_element(result, element(builder, source, offset, F32), I32(lane))
    return result


@primitive
def store(builder: ir.IRBuilder, target: Floats, index: Int, count: Int, value: Vector) -> None:
    place = _vector_at(builder, target, index, F32)
    with builder.if_else(builder.icmp_signed(">=", count, I64(LANES)), True) as (whole, edge):
        with whole:
            builder.store(value, place, align=1)
        with edge:
            if HAS_AVX512:
                mask, name = first_lanes(builder, count), f"llvm.masked.store.{SUFFIX}.p0"
                call(builder, name, ir.VoidType(), value, place, I32(1), mask)
            else:
                _store_in_pieces(builder, advance(builder, target, index), count, value)


def _store_in_pieces(builder: ir.IRBuilder, target: Floats, count: Int, value: Vector) -> None:
    """One plain store for each bit of `count`. AMD's masked store of AVX takes far longer."""
    with builder.if_then(builder.icmp_signed(">", count, I64(0))):
        while (half := value.type.count // 2) >= 1:
            low, high = (
                builder.shuffle_vector(value, value, ir.Constant(ir.VectorType(I32, half), lanes))
                for lanes in (list(range(half)), list(range(half, 2 * half)))
            )
            taken = builder.and_(count, I64(half))
            is_taken = builder.icmp_signed("!=", taken, I64(0))
            with builder.if_then(is_taken):
                builder.store(low, builder.bitcast(target, low.type.as_pointer()), align=1)
            target, value = advance(builder, target, taken), builder.select(is_taken, high, low)


@primitive
def prefetch(builder: ir.IRBuilder, source: Floats, index: Int) -> None:
    """Ask for a line to be brought to the level 2 cache. A hint, so any address will do."""
    place = builder.bitcast(advance(builder, source, index), I8.as_pointer())
    call(builder, "llvm.prefetch.p0", ir.VoidType(), place, I32(0), I32(2), I32(1))


@primitive
def stream(builder: ir.IRBuilder, source: Floats, index: Int, count: Int) -> Vector:
    """A load from a long array. The hardware's own prefetcher stops at the end of each page."""
    prefetch(builder, source, builder.add(index, I64(STREAM_AHEAD)))
    return load(builder, source, index, count)


@primitive
def store_result(
    builder: ir.IRBuilder, target: Floats, index: Int, size: Int, value: Vector
) -> None:
    """A store to an array of `size` that this core will not read.

    A long one bypasses the cache where it is aligned, which saves reading its old contents.
    """
    place, count = _vector_at(builder, target, index, F32), builder.sub(size, index)
    skew = builder.and_(builder.ptrtoint(place, I64), I64(4 * LANES - 1))
    fits = builder.and_(
        builder.icmp_signed("==", skew, I64(0)), builder.icmp_signed(">=", count, I64(LANES))
    )
    is_long = builder.icmp_signed(">=", size, I64(UNCACHED_FROM))
    with builder.if_else(builder.and_(fits, is_long)) as (uncached, cached):
        with uncached:
            hint = builder.module.add_metadata([I32(1)])
            builder.store(value, place, align=4 * LANES).set_metadata("nontemporal", hint)
        with cached:
            prefetch(builder, target, builder.add(index, I64(STREAM_AHEAD)))
            store(builder, target, index, count, value)


# Pointers


def element(builder: ir.IRBuilder, pointer: ir.Value, index: ir.Value, of: ir.Type) -> ir.Value:
    return builder.load(builder.gep(pointer, [index], source_etype=of), typ=of)


@primitive
def advance(builder: ir.IRBuilder, pointer: Floats, count: Int) -> Floats:
    return builder.gep(pointer, [count], source_etype=F32)


@primitive
def advance_ints(builder: ir.IRBuilder, pointer: Ints, count: Int) -> Ints:
    return builder.gep(pointer, [count], source_etype=I64)


@primitive
def stack_floats(builder: ir.IRBuilder, count: Int) -> Floats:
    """Scratch that lasts until the kernel returns."""
    room = builder.alloca(F32, count)
    room.align = 64
    return room


@primitive
def floats_at(builder: ir.IRBuilder, address: Int) -> Floats:
    return builder.inttoptr(address, F32.as_pointer())


@primitive
def is_given(builder: ir.IRBuilder, pointer: Floats) -> Int:
    """Whether the caller passed an array rather than None."""
    return builder.zext(builder.icmp_unsigned("!=", builder.ptrtoint(pointer, I64), I64(0)), I64)
