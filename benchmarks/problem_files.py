"""cvxpy problems from the files of the Maros-Meszaros, Netlib and SDPLIB collections."""

from pathlib import Path

import cvxpy as cp
import highspy
import numpy as np
import scipy.io
import scipy.sparse as sp

INFINITE_BOUND = 1e19


def build_range_constraints(A, x, lower, upper):
    """Return lower ≤ Ax ≤ upper, without the infinite bounds."""
    A, is_equality = sp.csr_array(A), lower == upper
    has_lower = ~is_equality & (lower > -INFINITE_BOUND)
    has_upper = ~is_equality & (upper < INFINITE_BOUND)
    constraints = [A[is_equality] @ x == lower[is_equality]] if is_equality.any() else []
    constraints += [A[has_lower] @ x >= lower[has_lower]] if has_lower.any() else []
    constraints += [A[has_upper] @ x <= upper[has_upper]] if has_upper.any() else []
    return constraints


def read_maros_meszaros(path: Path) -> cp.Problem:
    data = scipy.io.loadmat(path, spmatrix=False)
    P, A = (sp.csr_array(data[name].astype(float)) for name in "PA")
    q, lower, upper, (r,) = (data[name].astype(float).ravel() for name in "qlur")
    x = cp.Variable(len(q))
    objective = cp.Minimize(cp.quad_form(x, cp.psd_wrap(P)) / 2 + q @ x + r)
    return cp.Problem(objective, build_range_constraints(A, x, lower, upper))


def read_mps(path: Path) -> cp.Problem:
    highs = highspy.Highs()
    highs.setOptionValue("output_flag", False)
    highs.readModel(str(path))
    lp = highs.getLp()
    matrix, x = lp.a_matrix_, cp.Variable(lp.num_col_)
    A = sp.csc_array((matrix.value_, matrix.index_, matrix.start_), (lp.num_row_, lp.num_col_))
    constraints = build_range_constraints(
        sp.vstack([A, sp.eye_array(lp.num_col_)]),
        x,
        np.concatenate([lp.row_lower_, lp.col_lower_]),
        np.concatenate([lp.row_upper_, lp.col_upper_]),
    )
    return cp.Problem(cp.Minimize(np.array(lp.col_cost_) @ x + lp.offset_), constraints)


def read_sdpa(path: Path) -> cp.Problem:
    """Minimise cᵀx subject to Σ xᵢFᵢ ⪰ F₀, from SDPA's sparse format."""
    lines = [line for line in path.read_text().splitlines() if not line.startswith(('"', "*"))]
    c, entries = np.array(lines[3].split(), dtype=float), np.loadtxt(lines[4:])
    x, constraints = cp.Variable(len(c)), []
    for block, order in enumerate(map(int, lines[2].split()), start=1):
        own = entries[entries[:, 1] == block]
        k, _, i, j = own[:, :4].astype(int).T
        F = np.zeros((abs(order), abs(order), len(c) + 1))
        F[i - 1, j - 1, k] = F[j - 1, i - 1, k] = own[:, 4]
        linear_map = sp.csr_array(F[..., 1:].reshape(-1, len(c)))
        constraints.append(cp.reshape(linear_map @ x, F.shape[:2], order="C") >> F[..., 0])
    return cp.Problem(cp.Minimize(c @ x), constraints)
