"""Drift correction: trends through the QC injections, removed from all."""
