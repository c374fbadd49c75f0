"""The scattered-data pipeline: neighbourhoods, weights, moments, solve, robustness."""
