"""cvxpy expression trees: traversal, evaluation, Jacobians and cones."""
