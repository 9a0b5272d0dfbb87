"""A numba type for SIMD vectors of floats, its arithmetic, and the compilation decorators.

LLVM does not vectorise an exponential or an argmax by itself, nor keep a tile in registers. Loops
written with `SimdVector` read as scalar code and compile to any processor's vector instructions.
"""

import math
import operator
from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.datamodel import DataModelManager
from numba.core.registry import cpu_target
from numba.core.typing import Context, Signature
from numba.extending import intrinsic, models, overload, register_model
from numpy.polynomial import Chebyshev, Polynomial

from convexsvm._utils.arrays import Array
from convexsvm.kernels.functions import MIN_EXPONENT

# What numba expects of an intrinsic: a signature, and a function that emits the LLVM code.
type Intrinsic = tuple[Signature, Callable[..., ir.Value]]
type Arguments = Sequence[ir.Value]

# Numba keys its disk cache on these features, so cached code and VECTOR_BYTES always agree.
_, _, _TARGET_FEATURES = cpu_target.target_context.codegen().magic_tuple()
# Four registers are enough independent work to hide the latency of a multiply-add.
VECTOR_BYTES = 4 * (64 if "+avx512f" in _TARGET_FEATURES else 32)
CACHE_LINE_BYTES = 64
_INT32 = ir.IntType(32)
_LOG_2_ROUNDING_ERROR = 2.3190468138462996e-17  # log 2 − math.log(2)
_MIN_FLOAT32_BINARY_EXPONENT = -72


def compile_cached[F: Callable[..., object]](function: F) -> F:
    """Compile at the first call, and cache the code on disk if a cache directory is writable."""
    try:
        return njit(function, nogil=True, error_model="numpy", cache=True, no_cfunc_wrapper=True)
    except RuntimeError:
        return njit(function, nogil=True, error_model="numpy")


def compile_internal[F: Callable[..., object]](function: F, **options: object) -> F:
    """Compile a function that only compiled code calls. Its wrappers would double the time."""
    return njit(function, no_cpython_wrapper=True, no_cfunc_wrapper=True, **options)


def compile_inline[F: Callable[..., object]](function: F) -> F:
    """Compile the function as part of each compiled caller."""
    return compile_internal(function, forceinline=True, error_model="numpy")


def pad_to_vectors(size: int, itemsize: int) -> int:
    """Return the least length from `size` on that is a whole number of vectors."""
    return size + -size % (VECTOR_BYTES // itemsize)


@compile_inline
def allocate_aligned(size: int, prototype: Array) -> Array:
    """Return `size` zeros of the prototype's dtype, starting on a cache line."""
    storage = np.zeros(size + CACHE_LINE_BYTES // prototype.itemsize, prototype.dtype)
    start = -np.intp(storage.ctypes.data) % CACHE_LINE_BYTES // prototype.itemsize
    return storage[start : start + size]


class SimdVector(types.Type):
    """The numba type of `VECTOR_BYTES` bytes of float32 or float64 lanes."""

    def __init__(self, dtype: types.Float) -> None:
        self.dtype, self.bits = dtype, dtype.bitwidth
        self.lane_count = 8 * VECTOR_BYTES // self.bits
        element_type = ir.FloatType() if self.bits == 32 else ir.DoubleType()
        self.llvm_type = ir.VectorType(element_type, self.lane_count)
        super().__init__(f"SimdVector({dtype})")

    def emit_call(
        self, builder: ir.IRBuilder, name: str, args: Arguments, return_type: ir.Type | None = None
    ) -> ir.Value:
        """Emit a call of the LLVM intrinsic `name` on vectors of this type."""
        signature = ir.FunctionType(return_type or self.llvm_type, [self.llvm_type] * len(args))
        name = f"llvm.{name}.v{self.lane_count}f{self.bits}"
        return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), args)

    def make_constant(self, value: float) -> ir.Constant:
        return ir.Constant(self.llvm_type, [value] * self.lane_count)


@register_model(SimdVector)
class _SimdVectorModel(models.PrimitiveModel):
    def __init__(self, manager: DataModelManager, vector: SimdVector) -> None:
        super().__init__(manager, vector, vector.llvm_type)


def _define_elementwise(
    vector: SimdVector, argument_types: Sequence[types.Type], emit: Callable[..., ir.Value]
) -> Intrinsic:
    """Define an operation that returns a `vector`, with scalar arguments broadcast."""

    def generate(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Arguments
    ) -> ir.Value:
        operands = []
        for argument_type, value in zip(signature.args, args, strict=True):
            if not isinstance(argument_type, SimdVector):
                value = context.cast(builder, value, argument_type, vector.dtype)
                first_lane = builder.insert_element(vector.make_constant(0), value, _INT32(0))
                zeros = ir.Constant(ir.VectorType(_INT32, vector.lane_count), None)
                value = builder.shuffle_vector(first_lane, first_lane, zeros)
            operands.append(value)
        return emit(builder, *operands)

    return vector(*argument_types), generate


def _emit_address(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Arguments
) -> ir.Value:
    array = context.make_array(signature.args[0])(context, builder, args[0])
    offset = context.cast(builder, args[1], signature.args[1], types.intp)
    pointer_type = SimdVector(signature.args[0].dtype).llvm_type.as_pointer()
    return builder.bitcast(builder.gep(array.data, [offset]), pointer_type)


@intrinsic
def get_lane_count(_: Context, array: types.Array) -> Intrinsic:
    """Return the number of the array's elements in one vector."""
    lane_count = SimdVector(array.dtype).lane_count
    return types.intp(array), lambda context, *_: context.get_constant(types.intp, lane_count)


@intrinsic
def load(_: Context, array: types.Array, offset: types.Integer) -> Intrinsic:
    """Load a vector from a flat offset in a contiguous array, with no bounds check."""

    def generate(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Arguments
    ) -> ir.Value:
        return builder.load(_emit_address(context, builder, signature, args), align=4)

    return SimdVector(array.dtype)(array, offset), generate


@intrinsic
def store(_: Context, array: types.Array, offset: types.Integer, value: SimdVector) -> Intrinsic:
    """Store a vector at a flat offset in a contiguous array, with no bounds check."""

    def generate(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Arguments
    ) -> None:
        builder.store(args[2], _emit_address(context, builder, signature, args), align=4)

    return types.none(array, offset, value), generate


@intrinsic
def broadcast(_: Context, prototype: SimdVector, value: types.Number) -> Intrinsic:
    """Return a vector of the prototype's type with `value` in every lane."""
    return _define_elementwise(prototype, (prototype, value), lambda builder, _, value: value)


@intrinsic
def fma(_: Context, a: SimdVector, b: types.Type, c: types.Type) -> Intrinsic:
    """Return a·b + c."""
    return _define_elementwise(
        a, (a, b, c), lambda builder, *args: a.emit_call(builder, "fmuladd", args)
    )


@intrinsic
def fabs(_: Context, a: SimdVector) -> Intrinsic:
    return _define_elementwise(a, (a,), lambda builder, *args: a.emit_call(builder, "fabs", args))


@intrinsic
def select_greater(
    _: Context, a: SimdVector, b: types.Type, if_true: types.Type, if_false: types.Type
) -> Intrinsic:
    """Return `np.where(a > b, if_true, if_false)`."""

    def emit(builder: ir.IRBuilder, a: ir.Value, b: ir.Value, *choices: ir.Value) -> ir.Value:
        return builder.select(builder.fcmp_ordered(">", a, b), *choices)

    return _define_elementwise(a, (a, b, if_true, if_false), emit)


@intrinsic
def reduce_max(_: Context, a: SimdVector) -> Intrinsic:
    """Return the largest lane. No lane may be NaN."""

    def generate(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Arguments
    ) -> ir.Value:
        call = a.emit_call(builder, "vector.reduce.fmax", args, a.llvm_type.element)
        call.fastmath.add("nnan")
        return call

    return a.dtype(a), generate


@intrinsic
def reduce_sum(_: Context, a: SimdVector) -> Intrinsic:
    """Return the sum of the lanes, added pairwise."""

    def generate(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Arguments
    ) -> ir.Value:
        (total,), count = args, a.lane_count
        while count := count // 2:
            index_type = ir.VectorType(_INT32, count)
            low, high = (index_type([*range(start, start + count)]) for start in (0, count))
            total = builder.fadd(*(builder.shuffle_vector(total, total, x) for x in (low, high)))
        return builder.extract_element(total, _INT32(0))

    return a.dtype(a), generate


@intrinsic
def find_lane(_: Context, a: SimdVector, value: types.Number) -> Intrinsic:
    """Return the index of the first lane that equals `value`, or the lane count if none does."""

    def emit(builder: ir.IRBuilder, a_value: ir.Value, value: ir.Value) -> ir.Value:
        bits = builder.bitcast(builder.fcmp_ordered("==", a_value, value), ir.IntType(a.lane_count))
        return builder.zext(builder.cttz(bits, ir.IntType(1)(0)), ir.IntType(64))

    return types.int64(a, value), _define_elementwise(a, (a, value), emit)[1]


@intrinsic
def exp_negative(_: Context, a: SimdVector, rate: types.Number) -> Intrinsic:
    """Return exp(−rate·a) for a ≥ 0, never subnormal, as 2ᵏ·eʳ with |r| ≤ ½·log 2."""
    is_float32 = a.bits == 32
    mantissa_bits, degree = (23, 5) if is_float32 else (52, 11)
    min_exponent = a.make_constant(_MIN_FLOAT32_BINARY_EXPONENT if is_float32 else MIN_EXPONENT)
    log_base = math.log(2) if is_float32 else 1.0  # base 2 is accurate enough for float32
    # Adding this rounds to an integer, which is left in the low bits of the mantissa.
    rounding_constant = a.make_constant(1.5 * 2**mantissa_bits)
    integer_type = ir.VectorType(ir.IntType(a.bits), a.lane_count)

    def emit(builder: ir.IRBuilder, distance: ir.Value, rate: ir.Value) -> ir.Value:
        def emit_fma(*args: ir.Value | float) -> ir.Value:
            operands = [a.make_constant(x) if isinstance(x, float) else x for x in args]
            return a.emit_call(builder, "fmuladd", operands)

        x = builder.fmul(distance, builder.fmul(rate, a.make_constant(-1 / log_base)))
        is_in_range = builder.fcmp_ordered(">", x, min_exponent)
        if is_float32:
            x = builder.select(is_in_range, x, min_exponent)
            k_bits = builder.fadd(x, rounding_constant)
            r = builder.fsub(x, builder.fsub(k_bits, rounding_constant))
        else:  # Cody–Waite range reduction
            k_bits = emit_fma(x, 1 / math.log(2), rounding_constant)
            k = builder.fsub(k_bits, rounding_constant)
            r = emit_fma(k, -_LOG_2_ROUNDING_ERROR, emit_fma(k, -math.log(2), x))
        terms = [float(c) * log_base**power for power, c in enumerate(_fit_exponential(degree))]
        exp_r = reduce(lambda total, term: emit_fma(total, r, term), reversed(terms))
        # Multiply by 2ᵏ by adding k to the exponent field.
        shift = integer_type([mantissa_bits] * a.lane_count)
        exponent = builder.shl(builder.bitcast(k_bits, integer_type), shift)
        result_bits = builder.add(builder.bitcast(exp_r, integer_type), exponent)
        result = builder.bitcast(result_bits, a.llvm_type)
        return result if is_float32 else builder.select(is_in_range, result, a.make_constant(0))

    return _define_elementwise(a, (a, rate), emit)


def _fit_exponential(degree: int) -> list[float]:
    """Return the coefficients of eʳ on |r| ≤ ½·log 2, by Chebyshev economisation of its series."""
    taylor = np.array([1 / math.factorial(power) for power in range(1, degree + 4)])
    tail = Polynomial(taylor * (np.arange(len(taylor)) >= degree))
    economized = tail.convert([-math.log(2) / 2, math.log(2) / 2], Chebyshev).truncate(degree)
    return [1.0, *(taylor[:degree] + economized.convert(kind=Polynomial).coef)]


def _overload_operator(python_operator: Callable[..., object], instruction: str) -> None:
    @intrinsic
    def apply(_: Context, a: types.Type, b: types.Type) -> Intrinsic:
        vector = a if isinstance(a, SimdVector) else b
        return _define_elementwise(
            vector, (a, b), lambda builder, *args: getattr(builder, instruction)(*args)
        )

    @overload(python_operator)
    def _(a, b):  # type: ignore[no-untyped-def]  # numba requires the lambda's own signature
        return (lambda a, b: apply(a, b)) if SimdVector in (type(a), type(b)) else None


_overload_operator(operator.add, "fadd")
_overload_operator(operator.sub, "fsub")
_overload_operator(operator.mul, "fmul")
_overload_operator(operator.truediv, "fdiv")
