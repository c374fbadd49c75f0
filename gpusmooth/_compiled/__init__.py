"""Scalar loops for one predictor, and their launcher."""
