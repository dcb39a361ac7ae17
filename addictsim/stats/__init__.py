"""Additive sums, intervals and the small-group rule."""
