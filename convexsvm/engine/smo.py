"""Sequential minimal optimisation (SMO) with second-order pair selection, as compiled loops.

Each equality constraint is the sum over one group of variables, so a step increases one variable
and decreases another of the same group. With no equality, a step changes a single variable.
"""

from typing import NamedTuple

import numpy as np

from convexsvm._utils.arrays import Array
from convexsvm.kernels.backend import create_empty_panels
from convexsvm.kernels.loops import Panels, compute_kernel_row
from convexsvm.kernels.simd import (
    SimdVector,
    allocate_aligned,
    broadcast,
    compile_cached,
    compile_inline,
    compile_internal,
    find_lane,
    fma,
    get_lane_count,
    load,
    pad_to_vectors,
    reduce_max,
    select_greater,
    store,
)

MASK = 1e30  # subtracted from a gradient entry, it excludes the variable from a maximum
# Its square must be finite in float32, and it must be far below MASK.
MAX_SCALED_GRADIENT_32, MAX_SCALED_GRADIENT_64 = 1e12, 1e20
MIN_RELATIVE_CURVATURE = 1e-7
STEP_OVERHEAD = 100  # the fixed cost of a step, in units of the time that one variable adds to it


class Block(NamedTuple):
    """K on the variables of `run_smo`, which turns the rows that it uses into Hessian rows."""

    K: Array  # its rows are padded to whole SIMD vectors
    diagonal: Array
    slots: Array  # the index in K of each Hessian row, or −1 until it is used
    panels: Panels  # unless they are empty, K is uninitialised and they give its rows

    @classmethod
    def allocate(cls, diagonal: Array) -> Block:
        """Return a float64 block whose entries the caller must write."""
        size = len(diagonal)
        K = np.empty((size, pad_to_vectors(size, 8)))
        K[:, size:] = 0
        return cls(K, diagonal, np.full(size, -1), create_empty_panels(K.dtype))

    def restrict(self, index: Array) -> Block:
        """Return the principal submatrix on `index`, whose rows `run_smo` must have used."""
        block = Block.allocate(self.diagonal[index])
        block.K[:, : len(index)] = self.K.take(self.slots[index], axis=0).take(index, axis=1)
        return block

    def multiply(self, x: Array) -> Array:
        """Return the Hessian times an `x` that `run_smo` found from 0, so that its rows exist."""
        weights = np.bincount(self.slots + 1, x)[1:]
        return (weights @ self.K[: len(weights)])[: len(x)]


@compile_cached
def compute_kkt_violations(
    x: Array, gradient: Array, lower: Array, upper: Array, first_group_size: int, has_equality: bool
) -> tuple[Array, Array, float]:
    """Return each variable's violation for an increase and for a decrease, and a gap estimate.

    A violation is the directional derivative of a step with the best partner in the group. The
    estimate takes each multiplier midway between the extreme gradient entries of its group.
    """
    up_violations, down_violations, gap = np.empty(len(x)), np.empty(len(x)), 0.0
    for start, stop in ((0, first_group_size), (first_group_size, len(x))):
        members = range(np.uintp(start), np.uintp(stop))
        max_up = max_down = -MASK if has_equality else 0.0
        for i in members:
            up_violations[i] = gradient[i] - (0.0 if x[i] < upper[i] else MASK)
            down_violations[i] = -gradient[i] - (0.0 if x[i] > lower[i] else MASK)
        if has_equality:
            for i in members:
                max_up, max_down = max(max_up, up_violations[i]), max(max_down, down_violations[i])
        for i in members:
            up_violations[i] += max_down
            down_violations[i] += max_up
            reduced_gradient = gradient[i] - (max_up - max_down) / 2
            gap += max(reduced_gradient * (upper[i] - x[i]), reduced_gradient * (lower[i] - x[i]))
    return up_violations, down_violations, gap


@compile_cached
def run_smo(
    block: Block,
    signs: Array,
    ridge: Array,
    x: Array,
    gradient: Array,
    lower: Array,
    upper: Array,
    groups: Array,
    equality_count: int,
    tolerance: float,
    max_steps: int,
) -> tuple[int, float]:
    """Update `x` and `gradient` in place until no pair violates KKT by more than `tolerance`.

    Return the step count and the objective's increase.
    """
    K, kernel_diagonal, slots, _ = block
    size, padded_size, lane_count = len(x), K.shape[1], get_lane_count(K)
    has_equality, group_count = equality_count > 0, max(1, equality_count)
    array_count = 3 + 2 * group_count
    workspace = allocate_aligned(array_count * padded_size, K).reshape((array_count, padded_size))
    g, diagonal, indices = workspace[0], workspace[1], workspace[2]
    up_masks, down_masks = workspace[3 : 3 + group_count], workspace[3 + group_count :]
    up_masks[:], down_masks[:] = -MASK, MASK

    def update_masks(i: int) -> None:
        up_masks[groups[i], i] = 0 if x[i] < upper[i] else -MASK
        down_masks[groups[i], i] = 0 if x[i] > lower[i] else MASK

    # For float32, g is the gradient minus its group's multiplier, in units of the tolerance.
    max_gradient = MAX_SCALED_GRADIENT_32 if K.itemsize == 4 else MAX_SCALED_GRADIENT_64
    maxima, minima, min_curvature = [-np.inf, -np.inf], [np.inf, np.inf], 1 / MASK
    for i in range(size):
        if x[i] < upper[i]:
            maxima[groups[i]] = max(maxima[groups[i]], gradient[i])
        if x[i] > lower[i]:
            minima[groups[i]] = min(minima[groups[i]], gradient[i])
    has_signs, row_count = bool(signs[0] < 0), int(slots[0] + 1)
    for i in range(size):
        multiplier = min(maxima[groups[i]], minima[groups[i]]) if has_equality else 0.0
        scaled_gradient = (gradient[i] - multiplier) / tolerance
        g[i] = min(max(scaled_gradient, -max_gradient), max_gradient)
        diagonal[i], indices[i] = kernel_diagonal[i] + ridge[i], i
        update_masks(i)
        min_curvature += MIN_RELATIVE_CURVATURE * diagonal[i] / size
        has_signs |= signs[i] < 0
        row_count = max(row_count, slots[i] + 1)
    initial_g = g.copy()

    step_count, improvement, group, converged_groups = 0, 0.0, 0, 0
    step, partner_sign = 0.0, -1.0 if has_equality else 0.0
    i = size - 1  # any row will do for a step of 0
    if slots[i] < 0:
        row_count = _prepare_row(block, i, row_count, signs, has_signs, diagonal[i])
    row_i = row_j = slots[i]
    while True:
        # One pass applies the last step to g, and finds its extremes for the next.
        group = (group + 1) % group_count
        mask_offset, scaled_step = group * padded_size, step / tolerance
        max_up, min_down = broadcast(load(g, 0), -MASK), broadcast(load(g, 0), MASK)
        for k in range(0, padded_size, lane_count):
            change = fma(
                load(K, row_j * padded_size + k), partner_sign, load(K, row_i * padded_size + k)
            )
            values = fma(change, -scaled_step, load(g, k))
            store(g, k, values)
            up = values + load(up_masks, mask_offset + k)
            down = values + load(down_masks, mask_offset + k)
            max_up = select_greater(up, max_up, up, max_up)
            min_down = select_greater(min_down, down, down, min_down)
        g_max, g_min = reduce_max(max_up), -reduce_max(0 - min_down)
        if step_count >= max_steps or converged_groups == group_count:
            break
        if g_max - g_min <= 1 and (has_equality or max(g_max, -g_min) <= 1):
            converged_groups, step = converged_groups + 1, 0.0
            continue

        step_count, converged_groups = step_count + 1, 0
        if has_equality or g_max > -g_min:
            i = _find_entry(g, up_masks, mask_offset, g_max)
        else:
            i = _find_entry(g, down_masks, mask_offset, g_min)
        if slots[i] < 0:
            row_count = _prepare_row(block, i, row_count, signs, has_signs, diagonal[i])
        row_i = slots[i]
        if has_equality:
            j = _select_partner(
                K, row_i, i, diagonal, min_curvature, g, down_masks, mask_offset, indices
            )
            if slots[j] < 0:
                row_count = _prepare_row(block, j, row_count, signs, has_signs, diagonal[j])
            row_j = slots[j]
            derivative = g[i] - g[j]
            curvature = max(diagonal[i] + diagonal[j] - 2 * K[row_i, j], min_curvature)
            step = min(tolerance * derivative / curvature, upper[i] - x[i], x[j] - lower[j])
            x[j] = _add_step(x[j], -step, lower[j], upper[j])
            update_masks(j)
        else:
            derivative, curvature = g[i], max(diagonal[i], min_curvature)
            step = min(max(tolerance * derivative / curvature, lower[i] - x[i]), upper[i] - x[i])
        x[i] = _add_step(x[i], step, lower[i], upper[i])
        update_masks(i)
        improvement += step * (tolerance * derivative - step * curvature / 2)
    for i in range(size):
        gradient[i] += tolerance * (np.float64(g[i]) - initial_g[i])
    return step_count, improvement


@compile_internal
def _prepare_row(
    block: Block, i: int, row_count: int, signs: Array, has_signs: bool, diagonal: float
) -> int:
    """Give row i of the Hessian a slot in `block`, and return the number of slots now in use."""
    K, _, slots, panels = block
    slots[i] = row_count if len(panels.members) else i  # consecutive slots touch the fewest pages
    row = K[slots[i]]
    if len(panels.members):
        compute_kernel_row(panels, i, row)
    for j in range(len(signs) if has_signs else 0):
        row[j] *= signs[i] * signs[j]
    row[i] = diagonal
    return row_count + 1


@compile_inline
def _add_step(x: float, step: float, lower: float, upper: float) -> float:
    """Return x + step, exactly on the bound if the step was clipped to it."""
    if step == upper - x:
        return upper
    return lower if step == lower - x else min(max(x + step, lower), upper)


@compile_inline
def _find_entry(g: Array, masks: Array, mask_offset: int, value: float) -> int:
    """Return the first unmasked index of `value` in g. This is faster than tracking an argmax."""
    start, lane_count = 0, get_lane_count(g)
    while True:
        lane = find_lane(load(g, start) + load(masks, mask_offset + start), value)
        if lane < lane_count or start + lane_count == len(g):
            break
        start += lane_count
    return start + lane % lane_count


@compile_inline
def _select_partner(
    K: Array,
    row: int,
    i: int,
    diagonal: Array,
    min_curvature: float,
    g: Array,
    down_masks: Array,
    mask_offset: int,
    indices: Array,
) -> int:
    """Return the j that maximises (gᵢ − gⱼ)² / curvature: the rule of Fan, Chen and Lin."""
    best_index = best_gain = broadcast(load(g, 0), 0)
    g_i, diagonal_i = g[i], diagonal[i]
    for k in range(0, len(g), get_lane_count(g)):
        derivative = g_i - load(g, k) - load(down_masks, mask_offset + k)
        curvature = fma(load(K, row * len(g) + k), -2, load(diagonal, k) + diagonal_i)
        curvature = select_greater(curvature, min_curvature, curvature, min_curvature)
        gain = select_greater(derivative, 0, derivative, 0) * derivative / curvature
        best_index = select_greater(gain, best_gain, load(indices, k), best_index)
        best_gain = select_greater(gain, best_gain, gain, best_gain)
    return _reduce_argmax(best_gain, best_index)


@compile_inline
def _reduce_argmax(values: SimdVector, indices: SimdVector) -> int:
    maximum = broadcast(values, reduce_max(values))
    return int(reduce_max(select_greater(maximum, values, -1, indices)))
