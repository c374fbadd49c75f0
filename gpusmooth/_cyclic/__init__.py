"""Cyclic loess: many robust curves of a difference against a mean, each taken off its samples."""
