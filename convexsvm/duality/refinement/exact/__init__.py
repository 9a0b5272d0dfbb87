"""The search for an exact solution of an LP or a convex QP. Its results are only candidates."""
