"""Duals and certificates of any convex cvxpy problem. Knows nothing of SVMs."""
