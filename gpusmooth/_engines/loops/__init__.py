"""The local fit for one predictor as scalar loops, in the subset of Python that numba and CuPy's JIT accept.

    window.py       a target's window, its moments, and their solve
    stable_fit.py   the whole fit at one target
    cpu_driver.py   a CPU's way through the targets, with simd.py or prefix_sums.py
    columns.py      running sums for many features side by side
    gpu_driver.py   a GPU's way, a thread for each
    traces.py       tr M and tr M²
    top_k.py        kernel weights in several predictors
    specialise.py   binds the capitalised placeholders in these to one kernel and degree

Throughout, `x`, `y` and the weights `w` are one feature's rows, sorted by x, of which the first `count`
are present. `q` is the number of neighbours, and the rows from `low` up to `high` hold a window.
`nearest`, `scale`, `reach` and `rounding` are as in `_local.kernels.Windows`.
"""
