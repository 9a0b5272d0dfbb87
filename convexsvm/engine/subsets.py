"""C-SVM duals on subsets of one QP's samples, each with its own signs, as in one-vs-one SVC."""

import threading
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from convexsvm._utils.arrays import EPS, Array
from convexsvm.engine.driver import solve
from convexsvm.engine.qp import BoxQP, Solution
from convexsvm.kernels import Gram, Linear
from convexsvm.kernels.compilation import (
    MIN_COMPILED_SAMPLES,
    record_numpy_solve,
    should_compile_solver,
)
from convexsvm.kernels.distances import MAX_CANCELLATION
from convexsvm.kernels.functions import Radial

if TYPE_CHECKING:
    from convexsvm.engine.cache import KernelCache

ACCEPTED_GAP = 1e-10  # a relative gap this small needs no verification
# Up to these sizes, SMO alone is usually the fastest way to full accuracy.
MAX_SMO_ONLY_SIZE, MAX_LAZY_SMO_ONLY_SIZE = 500, 3000
MIN_PARALLEL_SIZE = 300  # a smaller subset spends most of its time holding the interpreter lock
# With expensive entries a subset's K is formed, from blocks that the subsets share.
MAX_FORMED_SIZE = 3000  # 72 MB for each thread
MAX_SHARED_BYTES = 2**29
FORMED_STEPS_PER_VARIABLE = 50
DISTANCE_ROUNDINGS = 4  # the error of ‖a‖² + ‖b‖² − 2aᵀb, in units of EPS·‖a‖²


def solve_small_qp(qp: BoxQP) -> Solution | None:
    """Return what SMO alone achieves on a small C-SVM's dual, or None for any other QP.

    This avoids the set-up of `solve`, which is most of its time on a few hundred samples. A result
    that is not optimal is a warm start for `solve`.
    """
    is_boxed = len(qp.signs) == qp.gram.shape[0] and np.isfinite(qp.upper - qp.lower).all()
    if not (is_boxed and qp.balance == 0 and qp.mass is None and not qp.ridge.any()):
        return None
    return SubsetSolver(qp).solve_if_small(qp.points, qp.signs)


class SubsetSolver:
    """Solves `qp` on subsets of its samples.

    `qp` has one variable per sample, a finite box from 0, no ridge, and a balance of 0.
    """

    def __init__(self, qp: BoxQP) -> None:
        self.qp, self.gram = qp, qp.gram
        if qp.gram.shape[0] < MIN_COMPILED_SAMPLES and should_compile_solver(MIN_COMPILED_SAMPLES):
            self.gram = Gram(qp.gram.kernel, qp.gram.X, compiled=True)  # SMO gains at every size
        self._shared_blocks: dict[bytes, Array] = {}
        self._caches: dict[int, KernelCache] = {}

    def is_parallel(self, size: int) -> bool:
        """Return whether subsets of `size` samples are best solved on one thread each."""
        is_moderate = MIN_PARALLEL_SIZE <= size <= MAX_LAZY_SMO_ONLY_SIZE
        return (is_moderate and self.gram.compiled) or self._forms_kernel_matrix(size)

    def _forms_kernel_matrix(self, size: int) -> bool:
        return self.gram.has_expensive_entries and size <= MAX_FORMED_SIZE

    def solve(self, samples: Array, signs: Array) -> Solution | None:
        """Return the optimum on `samples`, or None if its gap exceeds `ACCEPTED_GAP`."""
        if self._forms_kernel_matrix(len(samples)):
            solution: Solution | None = self._solve_from_shared_blocks(samples, signs)
        else:
            solution = self.solve_if_small(samples, signs)
        if solution is None or solution.status != "optimal":
            solution = self._solve_by_driver(samples, signs, solution)
        return solution if solution.status == "optimal" and solution.gap <= ACCEPTED_GAP else None

    def solve_if_small(self, samples: Array, signs: Array) -> Solution | None:
        """Return what SMO alone achieves on `samples`, or None if there are too many."""
        if (size := len(samples)) > MAX_LAZY_SMO_ONLY_SIZE:
            return None
        if not self.gram.compiled:
            # The driver counts neither a linear nor a tiny problem, but SMO would be faster.
            if isinstance(self.gram.kernel, Linear) or size < MIN_COMPILED_SAMPLES:
                record_numpy_solve(MIN_COMPILED_SAMPLES)
            return None
        from convexsvm.engine.direct_smo import solve_by_smo  # imports numba

        cache = self._get_cache()
        is_lazy = cache.supports_lazy_rows(size, np.float64)
        if size > MAX_SMO_ONLY_SIZE and not is_lazy:
            return None
        block = cache.prepare_block(samples, np.float64, is_lazy=is_lazy)
        return solve_by_smo(self.qp, samples, signs, block, self._entry_error)

    def _solve_by_driver(self, samples: Array, signs: Array, start: Solution | None) -> Solution:
        subset_qp = replace(
            self.qp,
            gram=self.gram.restrict(samples),
            points=np.arange(len(samples)),
            signs=signs,
            linear=self.qp.linear[samples],
            lower=self.qp.lower[samples],
            upper=self.qp.upper[samples],
            ridge=self.qp.ridge[samples],
        )
        return solve(subset_qp, start=start)

    def _solve_from_shared_blocks(self, samples: Array, signs: Array) -> Solution:
        """Order the samples by sign, so that only the block between the signs is new."""
        from convexsvm.engine.direct_smo import solve_by_smo
        from convexsvm.engine.smo import Block

        order, size = np.argsort(signs, kind="stable"), len(samples)
        count = np.count_nonzero(signs < 0)
        first, second = np.split(samples[order], [count])
        block = Block.allocate(self.gram.diagonal()[samples[order]])
        K = block.K[:, :size]
        K[:count, :count], K[count:, count:] = map(self._get_shared_block, (first, second))
        K[:count, count:] = cross_block = self.gram.compute_block(first, second)
        K[count:, :count] = cross_block.T
        min_steps = FORMED_STEPS_PER_VARIABLE * size
        solution = solve_by_smo(
            self.qp, samples[order], signs[order], block, self._entry_error, min_steps
        )
        inverse, names = np.argsort(order), ("alpha", "scores", "upper", "score_error")
        return replace(solution, **{name: getattr(solution, name)[inverse] for name in names})

    def _get_shared_block(self, samples: Array) -> Array:
        """Return K on `samples`, from the cache if possible. Threads may compute it twice."""
        if (block := self._shared_blocks.get(key := samples.tobytes())) is None:
            block = self.gram.compute_block(samples, samples)
            blocks = [block, *self._shared_blocks.values()]
            if sum(each.nbytes for each in blocks) < MAX_SHARED_BYTES:
                self._shared_blocks[key] = block
        return block

    @cached_property
    def _entry_error(self) -> float:
        """The error of an entry whose distance is a difference of norms, as for sparse samples."""
        if not isinstance(self.gram.kernel, Radial):
            return 0.0
        backend = self.gram.get_backend(np.float64)
        cancellation = backend.cancellation if backend else MAX_CANCELLATION
        return DISTANCE_ROUNDINGS * EPS * cancellation

    def _get_cache(self) -> KernelCache:
        """Return this thread's cache, whose workspace each block overwrites."""
        from convexsvm.engine.cache import KernelCache

        if (thread := threading.get_ident()) not in self._caches:
            self._caches[thread] = KernelCache(self.gram)
        return self._caches[thread]
