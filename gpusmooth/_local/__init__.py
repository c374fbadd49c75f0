"""Local regression in array-API code, with no threads, budgets or progress. Read `pipeline.py` first."""
