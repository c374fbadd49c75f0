"""The public functions: their signatures, docstrings and checks."""
