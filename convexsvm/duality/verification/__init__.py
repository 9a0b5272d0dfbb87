"""Checks of candidate points and rays by arithmetic alone. Nothing in this package solves."""
