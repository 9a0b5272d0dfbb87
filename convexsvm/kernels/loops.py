"""Compiled loops that compute kernel entries in SIMD registers, for products and for blocks.

A panel holds a few samples in transposed form: one SIMD vector per feature, one sample per lane.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from convexsvm._utils.arrays import Array
from convexsvm.kernels.simd import (
    SimdVector,
    allocate_aligned,
    broadcast,
    compile_cached,
    compile_inline,
    compile_internal,
    exp_negative,
    fabs,
    fma,
    get_lane_count,
    load,
    reduce_max,
    reduce_sum,
    select_greater,
    store,
)

INNER_PRODUCT, EUCLIDEAN, MANHATTAN = range(3)
# ‖a‖² + ‖b‖² − 2aᵀb is kept if ‖a‖² + ‖b‖² is at most this many times the result. Since
# t·exp(−t) ≤ 1/e, an RBF entry's error is then at most 3 times the relative error of the terms.
MAX_DENSE_CANCELLATION = 8

type CSRArrays = tuple[Array, Array, Array]  # data, indices, indptr


class KernelSpec(NamedTuple):
    """exp(−γ·distance), or (γ·aᵀb + coef0)^degree if the metric is INNER_PRODUCT."""

    metric: int
    gamma: float
    coef0: float
    degree: int


class Samples(NamedTuple):
    """A matrix in CSR form, or in row-major order with empty `indices`, `indptr` and `norms`."""

    values: Array
    indices: Array
    indptr: Array
    norms: Array  # each sample's distance from the origin, under the kernel's metric
    feature_count: int


class Panels(NamedTuple):
    """The dense samples `members`, packed once for computing single rows of their block of K."""

    kernel: KernelSpec
    samples: Samples
    members: Array
    values: Array  # indexed by panel, feature and lane


@compile_cached
def accumulate_product(
    kernel: KernelSpec,
    A: Samples,
    rows: Array,
    B: Samples,
    columns: Array,
    V: CSRArrays,
    out: Array,
    offset: int,
    is_symmetric: bool,
) -> None:
    """Add Σⱼ V[j, k]·k(A[rows[i]], B[columns[j]]) to out[k, offset + i].

    The samples of A are packed one panel at a time, and those of B are streamed past each panel.
    Each row of `out` must be padded to whole panels.

    If V is empty, the entries themselves are stored in out[j, offset + i], which needs no padding.

    A block that `is_symmetric` is computed on one side of the diagonal, and mirrored. Its V must be
    one dense column, padded to whole panels, and its task needs an `out` of its own.
    """
    lane_count, is_sparse = get_lane_count(out), len(A.indptr) > 0
    panel_features = A.feature_count
    if is_sparse:
        max_nonzeros = 0
        for row in rows:
            max_nonzeros = max(max_nonzeros, A.indptr[row + 1] - A.indptr[row])
        panel_features = min(A.feature_count, max_nonzeros * lane_count)
    # In a sparse panel the first vector stays 0, and stands for every feature that it omits.
    panel = allocate_aligned((panel_features + 1) * lane_count, out)
    feature_offsets = np.zeros(A.feature_count if is_sparse else 0, np.uint32)
    norms = np.zeros(lane_count, out.dtype)
    zero, lanes = broadcast(load(norms, 0), 0), np.zeros(lane_count, out.dtype)
    weights, outputs, indptr = V

    def write_entries(metric: SimdVector, j: int, start: int, count: int) -> None:
        entries = _apply_kernel(kernel, metric)
        if len(indptr):
            for entry in range(np.uintp(indptr[j]), np.uintp(indptr[j + 1])):
                index = outputs[entry] * out.shape[1] + start
                store(out, index, fma(entries, weights[entry], load(out, index)))
            if is_symmetric and j < start:
                out[0, np.uintp(j)] += reduce_sum(entries * load(weights, start))
            return
        store(lanes, 0, entries)
        if count == lane_count:
            store(out, j * out.shape[1] + start, entries)
        else:
            for lane in range(count):
                out[j, start + lane] = lanes[lane]
        for lane in range(count if is_symmetric else 0):
            out[np.uintp(start + lane), np.uintp(j)] = lanes[lane]

    for start in range(0, len(rows), lane_count):
        members = rows[start : start + lane_count]
        column_count = offset + start + len(members) if is_symmetric else len(columns)
        if is_sparse:
            _pack_sparse_panel(A, members, panel, feature_offsets, norms)
            for j in range(column_count):
                metric = _compute_sparse_metric(
                    kernel.metric, panel, feature_offsets, load(norms, 0), B, columns[j]
                )
                write_entries(metric, j, offset + start, len(members))
            _clear_sparse_panel(A, members, panel, feature_offsets)
            continue
        for lane in range(len(members)):
            sample = A.values[members[lane] * A.feature_count :]
            for k in range(A.feature_count):
                panel[np.uintp(k * lane_count + lane)] = sample[np.uintp(k)]
        for j in range(0, column_count, 2):  # two at a time, to halve the loads from the panel
            first_start = columns[j] * B.feature_count
            second_start = columns[min(j + 1, column_count - 1)] * B.feature_count
            first, second = _compute_dense_metrics(
                kernel.metric, panel, zero, B, first_start, second_start
            )
            write_entries(first, j, offset + start, len(members))
            if j + 1 < column_count:
                write_entries(second, j + 1, offset + start, len(members))


@compile_cached
def transform_inner_products(
    kernel: KernelSpec,
    A: Samples,
    rows: Array,
    row_norms: Array,
    B: Samples,
    columns: Array,
    column_norms: Array,
    tile: Array,
) -> None:
    """Overwrite the inner products of A[rows] and B[columns], in whole panels, with kernel entries.

    For distances, the products and the squared norms are those of centred samples. A distance that
    suffers cancellation, as between near-duplicates, is recomputed from the differences.
    """
    lane_count = get_lane_count(tile)
    for i in range(len(rows)):
        row = tile[i]
        if kernel.metric == EUCLIDEAN:
            for start in range(0, len(row), lane_count):
                norms = load(column_norms, start) + row_norms[i]
                distances = fma(load(row, start), -2, norms)
                store(row, start, distances)
                is_inexact = select_greater(distances * MAX_DENSE_CANCELLATION, norms, 0, 1)
                for j in range(start, start + lane_count if reduce_max(is_inexact) else start):
                    if not row[j] * MAX_DENSE_CANCELLATION > column_norms[j] + row_norms[i]:
                        row[j] = _sum_squared_differences(A, rows[i], B, columns[j])
        for start in range(0, len(row), lane_count):
            store(row, start, _apply_kernel(kernel, load(row, start)))


@partial(compile_internal, fastmath={"reassoc"})  # lets LLVM vectorise the sum
def _sum_squared_differences(A: Samples, i: int, B: Samples, j: int) -> float:
    a, b = A.values[i * A.feature_count :], B.values[j * B.feature_count :]
    total = A.values.dtype.type(0)
    for k in range(np.uintp(A.feature_count)):
        difference = a[k] - b[k]
        total += difference * difference
    return total


@compile_internal
def compute_kernel_row(panels: Panels, i: int, out: Array) -> None:
    """Set out[j] to k(members[i], members[j])."""
    kernel, B, members, values = panels
    zero, start = broadcast(load(out, 0), 0), members[i] * B.feature_count
    for panel in range(len(values)):
        metric, _ = _compute_dense_metrics(kernel.metric, values[panel], zero, B, start, start)
        store(out, panel * get_lane_count(out), _apply_kernel(kernel, metric))


@compile_inline
def _compute_dense_metrics(
    metric: int, panel: Array, zero: SimdVector, B: Samples, first_start: int, second_start: int
) -> tuple[SimdVector, SimdVector]:
    """Compare the panel with two samples of B. Summing differences avoids cancellation."""
    first = second = zero

    def load_feature(k: int) -> tuple[SimdVector, float, float]:
        a, b = B.values[np.uintp(first_start + k)], B.values[np.uintp(second_start + k)]
        return load(panel, k * get_lane_count(panel)), a, b

    # LLVM would leave a test of `metric` inside one loop, at up to twice the time.
    if metric == EUCLIDEAN:
        for k in range(B.feature_count):
            x, a, b = load_feature(k)
            first, second = fma(x - a, x - a, first), fma(x - b, x - b, second)
    elif metric == MANHATTAN:
        for k in range(B.feature_count):
            x, a, b = load_feature(k)
            first, second = first + fabs(x - a), second + fabs(x - b)
    else:
        for k in range(B.feature_count):
            x, a, b = load_feature(k)
            first, second = fma(x, a, first), fma(x, b, second)
    return first, second


@compile_inline
def _compute_sparse_metric(
    metric: int, panel: Array, feature_offsets: Array, norms: SimdVector, B: Samples, j: int
) -> SimdVector:
    total = broadcast(norms, 0)
    for entry in range(np.uintp(B.indptr[j]), np.uintp(B.indptr[j + 1])):
        x, value = load(panel, feature_offsets[B.indices[entry]]), B.values[entry]
        if metric == MANHATTAN:
            change = fabs(x - value) - fabs(x)
            total = total + change
        else:
            total = fma(x, value, total)
    if metric == EUCLIDEAN:
        total = fma(total, -2, norms + B.norms[j])
    elif metric == MANHATTAN:
        total = total + norms
    return total


@compile_inline
def _apply_kernel(kernel: KernelSpec, metric: SimdVector) -> SimdVector:
    """Turn distances or inner products into kernel entries."""
    if kernel.metric == INNER_PRODUCT:
        base, entries = fma(metric, kernel.gamma, kernel.coef0), broadcast(metric, 1)
        degree = kernel.degree
        while degree:
            if degree & 1:
                entries = entries * base
            base, degree = base * base, degree >> 1
    else:
        entries = exp_negative(metric, kernel.gamma)
    return entries


@compile_internal
def _pack_sparse_panel(
    A: Samples, members: Array, panel: Array, feature_offsets: Array, norms: Array
) -> None:
    last_offset = 0
    for lane, row in enumerate(members):
        norms[lane] = A.norms[row]
        for entry in range(np.uintp(A.indptr[row]), np.uintp(A.indptr[row + 1])):
            feature = A.indices[entry]
            if not feature_offsets[feature]:
                last_offset += get_lane_count(panel)
                feature_offsets[feature] = last_offset
            panel[np.uintp(feature_offsets[feature] + lane)] = A.values[entry]


@compile_internal
def _clear_sparse_panel(A: Samples, members: Array, panel: Array, feature_offsets: Array) -> None:
    zero = load(panel, 0)
    for row in members:
        for entry in range(np.uintp(A.indptr[row]), np.uintp(A.indptr[row + 1])):
            feature = A.indices[entry]
            if feature_offsets[feature]:
                store(panel, feature_offsets[feature], zero)
                feature_offsets[feature] = 0


@compile_cached
def add_outer_products(
    values: Array, indices: Array, indptr: Array, weights: Array, out: Array
) -> None:
    """Add Σ weightsᵢ·aᵢaᵢᵀ over CSR rows, each pair of columns on one side of the diagonal only."""
    for row in range(len(weights)):
        start, stop = np.uintp(indptr[row]), np.uintp(indptr[row + 1])
        for entry in range(start, stop):
            column, weighted_value = np.uintp(indices[entry]), weights[row] * values[entry]
            for other in range(start, entry + np.uintp(1)):
                out[column, np.uintp(indices[other])] += weighted_value * values[other]
