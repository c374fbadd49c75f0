"""The functions of docs/recipes.md, on the public data that the page names."""

import re
from pathlib import Path

import pytest
from numpy.testing import assert_allclose


@pytest.fixture(scope="module")
def recipes():
    names, page = {}, (Path(__file__).parents[1] / "docs" / "recipes.md").read_text("utf-8")
    for block in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(block, names)
    return names


def test_gc_bias(real_data, recipes):
    bins = real_data("gc_hmmcopy_chr6.csv.gz")
    reads = bins[["reads_normal", "reads_tumour"]]
    ratios = recipes["gc_corrected"](bins["gc"], bins["map"], reads)
    good = (bins["map"] > 0.9) & ratios.notna().all(axis=1)
    before, after = (table[good].corrwith(bins["gc"][good], method="spearman") for table in (reads, ratios))
    assert before.min() > 0.5
    assert after.abs().max() < 0.05


def test_mean_variance_trend(real_data, recipes):
    genes = real_data("meanvar_pbmc3k_seurat.csv.gz")
    expected = recipes["expected_variance"](genes["mean"].to_numpy(), genes["variance"].to_numpy())
    assert_allclose(expected, genes["variance_expected"], rtol=1e-9)


@pytest.mark.parametrize(
    ("lineage", "markers"), [(1, {"Elane", "Prtn3", "Ctsg", "Mpo"}), (2, {"Fam132a", "Car2"})]
)
def test_pseudotime_curves(real_data, recipes, lineage, markers):
    cells = real_data("pseudotime_paul2015.csv.gz")
    counts = cells.iloc[:, 5:]
    _, curves = recipes["lineage_curves"](cells[f"t{lineage}"], cells[f"w{lineage}"], counts)
    assert set((curves.iloc[-1] - curves.iloc[0]).nlargest(len(markers)).index) == markers
