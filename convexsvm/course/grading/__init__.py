"""Grade a hand-derived dual by its optimal values, and explain errors by mutating the right one."""
