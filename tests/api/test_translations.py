"""Each row of docs/translations.md, run in both tools."""

import io
import re
import shutil
import subprocess
from pathlib import Path

import nibabel
import numpy as np
import pytest
from nilearn.image import smooth_img
from numpy.testing import assert_allclose
from scipy import ndimage, signal
from skmisc.loess import loess as skmisc_loess
from statsmodels.nonparametric.kernel_regression import KernelReg
from statsmodels.nonparametric.smoothers_lowess import lowess

import gpusmooth as gs

PAGE = (Path(__file__).parents[2] / "docs" / "translations.md").read_text("utf-8")
RNG = np.random.default_rng(0)
X, NEW, W = RNG.uniform(0, 10, 200), np.linspace(1, 9, 15), RNG.uniform(0.2, 2, 200)
Y = np.sin(X) + 0.2 * RNG.standard_t(3, 200)
SCANS = RNG.normal(size=(12, 14, 10, 2))
NAMES = {
    **{name: getattr(gs, name) for name in gs.__all__},
    **{"x": X, "y": Y, "w": W, "new": NEW, "n": len(X), "image": SCANS[..., 0, 0], "np": np},
    **{"img": nibabel.Nifti1Image(SCANS, np.diag([2.0, 2.0, 3.0, 1.0])), "smooth_img": smooth_img},
    **{"lowess": lowess, "KernelReg": KernelReg, "ndimage": ndimage, "signal": signal},
}


def rows(*tools):
    """Their call, ours and the stated difference, from the tables under these headings."""
    found = []
    for tool in tools:
        section = PAGE.split(f"\n## {tool}\n")[1].split("\n## ")[0]
        lines = [line for line in section.splitlines() if line.startswith("| `")]
        assert lines
        found += [re.fullmatch(r"\| `(.*)` \| `(.*)` \| (.*) \|", line).groups() for line in lines]
    return found


def assert_translates(theirs, ours, difference):
    result = eval(ours, NAMES)
    assert_allclose(result, theirs, rtol=0, atol=float(difference) * np.ptp(result))


@pytest.mark.filterwarnings("ignore:.*entropy initialized:FutureWarning")  # KernelReg, about its unused rng
@pytest.mark.parametrize(("theirs", "ours", "difference"), rows("statsmodels", "SciPy"))
def test_python_tools(theirs, ours, difference):
    assert_translates(eval(theirs, NAMES), ours, difference)


@pytest.mark.parametrize(("theirs", "ours", "difference"), rows("nilearn"))
def test_nilearn(theirs, ours, difference):
    assert_translates(eval(theirs, NAMES).get_fdata(), ours, difference)


@pytest.mark.parametrize(("theirs", "ours", "difference"), rows("scikit-misc"))
def test_scikit_misc(theirs, ours, difference):
    model = eval(theirs, {**NAMES, "loess": skmisc_loess})
    model.fit()
    assert_translates(model.outputs.fitted_values, ours, difference)


def r_values(expressions, packages):
    """The value of each expression in one R session, which skips the test if it lacks a package."""
    data = {"x": X, "y": Y, "w": W, "new": NEW}
    lines = [f"if (!require({package}, quietly=TRUE)) quit(status=3)" for package in packages]
    lines += [f"{name} <- c({', '.join(map(repr, values.tolist()))})" for name, values in data.items()]
    lines += [f'cat(sprintf("%.17g", {expression}), "\\n")' for expression in expressions]
    script = "\n".join(lines).replace(", ", ",\n")  # R reads at most 4,096 bytes of a line
    if shutil.which("Rscript") is None:
        pytest.skip("R is not installed")
    outcome = subprocess.run(["Rscript", "-"], input=script, capture_output=True, text=True)
    if outcome.returncode == 3:
        pytest.skip(f"R lacks {packages}")
    assert outcome.returncode == 0, outcome.stderr
    return [np.loadtxt(io.StringIO(line)) for line in outcome.stdout.splitlines()]


@pytest.mark.parametrize(("tool", "packages"), [("R", []), ("limma", ["limma"])])
def test_r_tools(tool, packages):
    table = rows(tool)
    for values, (_, ours, difference) in zip(
        r_values([row[0] for row in table], packages), table, strict=True
    ):
        assert_translates(values, ours, difference)
