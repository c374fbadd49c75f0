"""The progress bar, and stopping a job."""

import re
import sys
import threading

import numpy as np
import pytest
from drift_tables import simulate

import gpusmooth as gs
from gpusmooth._backend import progress, threads
from gpusmooth._backend.context import Context

RNG = np.random.default_rng(0)
X, Y = RNG.uniform(size=300), RNG.normal(size=(300, 900))
GAPPED = np.where(RNG.random(Y.shape) < 0.1, np.nan, Y)
FIT = gs.fit_loess(X[:99], GAPPED[:99, :99])
JOBS = {
    "shared": lambda: gs.loess(X, Y, iterations=2),
    "gaps": lambda: gs.loess(X, GAPPED),
    "one surface": lambda: gs.loess(Y[:, :2], X),
    "selection": lambda: gs.select_span(X, Y[:, :20]),
    "errors": lambda: FIT.stderr(),
    "grid": lambda: gs.gaussian_smooth(Y, sigma=2),
    "drift": lambda: gs.correct_drift(*simulate(features=200)),
    "cyclic": lambda: gs.normalize_cyclic(Y[:, :4], method="pairs"),
}


@pytest.mark.parametrize("name", JOBS)
def test_the_bar_rises_in_steps_to_the_end(monkeypatch, name):
    seen = []
    monkeypatch.setattr(progress._Bar, "show", lambda _, done: seen.append(done))
    with gs.config(progress=True, memory=2**20):
        JOBS[name]()
    steps = np.diff([0, *seen])
    # A first attempt at a table with gaps is taken back.
    last_try = seen[max(np.flatnonzero(steps < -1e-12), default=0) :]
    assert steps.max() < 0.51
    assert min(last_try) < 0.2
    assert len({round(done, 2) for done in last_try}) > 3
    assert seen[-1] == pytest.approx(1)


@pytest.mark.parametrize(
    ("where", "setting", "quiet", "shown"),
    [
        ("terminal", "auto", 0, True),
        ("notebook", "auto", 0, True),
        ("file", "auto", 0, False),
        ("file", True, 0, True),
        ("terminal", False, 0, False),
        ("terminal", "auto", 3600, False),
    ],
)
def test_when_the_bar_is_shown(monkeypatch, capsys, where, setting, quiet, shown):
    monkeypatch.setattr(progress, "QUIET_SECONDS", quiet)
    monkeypatch.setattr("tqdm.tqdm.monitor_interval", 0)  # its thread would outlive the test
    monkeypatch.setattr(sys.stderr, "isatty", lambda: where == "terminal")
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    if where == "notebook":
        monkeypatch.setitem(sys.modules, "ipykernel", None)
    with gs.config(progress=setting):
        gs.loess(X, X)
    out, errors = capsys.readouterr()
    assert not out
    assert re.search(r"gpusmooth +\d+%", errors) if shown else not errors


def test_ctrl_c_stops_the_other_threads_within_their_items():
    busy, steps = threading.Event(), []

    def step(number):
        steps.append(number)
        busy.set()
        assert threads._failed.get().wait(30)

    def item(_):
        if threading.current_thread() is threading.main_thread():
            assert busy.wait(30)
            raise KeyboardInterrupt
        Context(np, "cpu", 2**20, threads=2).map(step, range(100))

    with pytest.raises(KeyboardInterrupt):
        threads.map_threads(item, range(10), 2)
    assert steps == [0]
    assert threads.map_threads(abs, [-1, -2], 2) == [1, 2]
