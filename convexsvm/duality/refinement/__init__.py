"""Untrusted candidates for verification: projection, multiplier estimation and ray search."""
