"""The functions of docs/recipes.md, against known answers, other tools and the public data that it names."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from skmisc.loess import loess as skmisc_loess
from statsmodels.tsa.seasonal import STL

import gpusmooth as gs
from docs import pictures


@pytest.fixture(scope="module")
def recipes():
    return pictures.run(pictures.DOCS / "recipes.md")[0]


def test_metabolomics_export(recipes):
    export, sheet, samples = (recipes[name] for name in ("export", "sheet", "samples"))
    assert list(samples.index) == list(sheet.index[sheet["type"] == "Sample"])
    assert 200 < samples.shape[1] < 300
    # What is left is the biological scatter of 0.4, and a little noise.
    assert np.log(samples).std().median() < 0.43 < np.log(export[samples.index]).std(axis=1).median()
    shuffled = sheet.sample(frac=1, random_state=0)
    again, _ = recipes["filtered_table"](export, shuffled.assign(type=shuffled["type"].str.upper() + " "))
    assert_allclose(again.loc[samples.index], samples, rtol=1e-9)
    with pytest.raises(KeyError, match="run7"):
        recipes["filtered_table"](export.drop(columns="run7.mzML"), sheet)


def test_median_ratios_remove_dilution_and_part_of_a_broad_change(recipes):
    normalized, rng = recipes["median_ratio_normalized"], np.random.default_rng(0)
    diluted = pd.DataFrame(np.outer([1, 2, 4], rng.uniform(1, 9, 20)))
    diluted.iloc[:, :12] = 0
    assert_allclose(normalized(diluted), diluted.iloc[[1, 1, 1]])
    changed = pd.DataFrame(rng.lognormal(10, 0.3, (200, 500)))
    changed.iloc[:100, :200] *= 1.5
    logs = np.log(normalized(changed)) / np.log(1.5)
    effect = logs[:100].mean() - logs[100:].mean()
    assert_allclose([effect[:200].mean(), effect[200:].mean()], [0.6, -0.4], atol=0.05)


def test_real_metabolomics_export(real_data, recipes):
    runs = real_data("metab_npyc_devset.csv.gz").rename(index="run{}".format)
    kind = np.select([runs["is_qc"] == 1, runs["label"].str.startswith("DevSet")], ["QC", "Sample"], "Other")
    export = runs.iloc[:, 4:].T.assign(formula="unknown")
    samples, _ = recipes["filtered_table"](export, runs[["order", "batch"]].assign(type=kind))
    assert len(samples) == 76
    assert samples.shape[1] > 80
    tables = runs.loc[samples.index, samples.columns], samples, recipes["median_ratio_normalized"](samples)
    raw, corrected, normalized = (
        np.log(table[table > 0]).groupby(runs["label"]).std().median(axis=None) for table in tables
    )
    assert normalized < corrected < 0.8 * raw


def offsets(logs):
    """Each sample's median difference from the proteins' means."""
    return logs.sub(logs.mean(axis=1), axis=0).median()


def test_maxquant(recipes):
    proteins, raw = recipes["proteins"], recipes["raw"][20:]
    assert list(proteins.columns) == list(raw.columns)
    assert proteins.index[0] == "P00020"
    assert np.array_equal(proteins.isna(), raw == 0)
    assert offsets(proteins).abs().max() < 0.05 < 0.5 < offsets(np.log2(raw[raw > 0])).abs().max()


def test_real_maxquant(real_data, recipes):
    raw = real_data("prot_ubilength.csv.gz")
    proteins = recipes["log2_proteins"](raw.add_prefix("LFQ intensity ").reset_index(names="Protein IDs"))
    assert np.array_equal(proteins.isna(), raw == 0)
    assert offsets(proteins).abs().max() < 0.5 * offsets(np.log2(raw[raw > 0])).abs().max()


def test_anndata_layers_are_weighted_means(recipes):
    adata = recipes["adata"]
    apart = {key: np.linalg.norm(at[:50, None] - at, axis=2) for key, at in adata.obsm.items()}
    reach = np.sort(apart["X_umap"], axis=1)[:, [29]]
    weights = {
        "spatial": 0.5 ** ((apart["spatial"] / 40) ** 2),
        "umap": np.maximum(1 - (apart["X_umap"] / reach) ** 3, 0) ** 3,
    }
    for layer, w in weights.items():
        assert_allclose(adata.layers[layer][:50], w @ adata.X / w.sum(axis=1, keepdims=True), atol=1e-9)


def test_loess_class_equals_scikit_misc(recipes):
    theirs = skmisc_loess(recipes["log_mean"], recipes["log_variance"], span=0.3, degree=2)
    theirs.fit()
    assert_allclose(recipes["model"].outputs.fitted_values, theirs.outputs.fitted_values, atol=1e-9)


def test_loess_class_equals_seurat(real_data, recipes):
    genes = real_data("meanvar_pbmc3k_seurat.csv.gz")
    model = recipes["Loess"](*np.log10(genes[["mean", "variance"]].to_numpy().T), span=0.3, degree=2)
    model.fit()
    assert_allclose(10**model.outputs.fitted_values, genes["variance_expected"], rtol=1e-9)


def test_seaborn_draws_each_groups_fit_and_band(recipes):
    rows = recipes["data"].query("medium == 'minimal' and strain == 'mutant'")
    ax = recipes["facets"].axes_dict["minimal"]
    grid, curve = ax.lines[1].get_data()
    fit = gs.fit_loess(rows["hour"], rows["density"], span="auto")
    assert_allclose(curve, fit.predict(grid))
    outline = ax.collections[-1].get_paths()[0].vertices[:, 1]
    assert_allclose(np.unique(outline), np.unique(fit.interval(grid)))


@pytest.mark.parametrize(("n", "windows"), [(144, (12, 7, 23, 13)), (100, (7, 11, 15, 9))])
def test_stl_equals_statsmodels(recipes, n, windows):
    y = np.random.default_rng(0).normal(size=(n, 3)).cumsum(axis=0)
    season, level = recipes["stl"](y, *windows)
    for k in range(3):
        theirs = STL(y[:, k], *windows).fit()
        assert_allclose([season[:, k], level[:, k]], [theirs.seasonal, theirs.trend], rtol=0, atol=1e-9)


def test_stl_fills_gaps(recipes):
    months = np.arange(150)[:, None]
    season, level = np.sin(months * np.pi / 6 + np.arange(4)), months * [0.01, 0.02, -0.01, 0]
    y = np.where(np.random.default_rng(0).random(season.shape) < 0.15, np.nan, season + level)
    y[60:70] = np.nan
    y[[0, -1]] = (season + level)[[0, -1]]  # beyond its values, the trend would be held
    y[5::12, 3] = np.nan
    found = np.array(recipes["stl"](y, 12, 7, 23, 13))
    assert_allclose(found[..., :3], [season[:, :3], level[:, :3]], atol=1e-6)
    assert np.isnan(found[..., 3]).all()


@pytest.fixture(scope="module")
def for_counts():
    return pictures.run(pictures.DOCS / "counts.md")[0]


@pytest.mark.parametrize(
    ("lineage", "rising"), [("1", {"Mpo", "Elane", "Prtn3"}), ("2", {"Car2", "Fam132a"})]
)
def test_pseudotime_of_myeloid_progenitors(for_counts, real_data, lineage, rising):
    cells = real_data("pseudotime_paul2015.csv.gz")
    genes, trends = cells.iloc[:, 5:], for_counts["lineage_trends"]
    time, own = cells["t" + lineage].to_numpy(), cells["w" + lineage].to_numpy()
    _, curves, fit = trends(time, own, genes.to_numpy())
    assert curves.min() > 0
    assert set(genes.columns[np.argsort(curves[0] - curves[-1])[: len(rising)]]) == rising
    assert np.sum(fit.test().qvalue < 0.01) > 200
    shuffled = [np.random.default_rng(seed).permutation(time) for seed in range(4)]
    assert 0.02 < np.mean([trends(x, own, genes.to_numpy())[2].test().pvalue < 0.05 for x in shuffled]) < 0.08


def test_methylation_of_chromosome_22(for_counts, real_data):
    table = real_data("meth_bsseq_chr22.csv.gz").to_numpy()[:6000]
    shares = for_counts["methylation"](table[:, 0], table[:, 1:3], table[:, 3:])
    assert ((shares >= 0) & (shares <= 1)).all()
    assert_allclose((shares * table[:, 3:]).sum(axis=0), table[:, 1:3].sum(axis=0), rtol=0.01)


def test_gc_bias_at_one_read_a_bin(for_counts, real_data):
    bins = real_data("gc_hmmcopy_chr6.csv.gz")
    reads, good = bins.iloc[:, 3:].to_numpy(), (bins["map"] > 0.9) & (bins.gc > 0)
    thinned = np.random.default_rng(0).binomial(reads, 1 / reads[good].mean(axis=0))
    ratios = for_counts["gc_corrected"](bins.gc.to_numpy(), bins["map"].to_numpy(), thinned)
    by_gc = pd.DataFrame(ratios)[good].groupby(pd.qcut(bins.gc[good], 5, labels=False)).mean()
    assert (by_gc.max() / by_gc.min() < 1.05).all()
