"""Smooth every feature of a table against run order, and save a picture of a few.

Without a file, it simulates 5,000 drifting features with outliers and gaps.
"""

import argparse
import logging
import time

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import gpusmooth as gs

NOT_FEATURES = ["order", "batch", "is_qc", "label"]


def simulate(injections=500, features=5000):
    rng = np.random.default_rng(0)
    order = rng.permutation(injections) + 1
    drift = np.sin(np.outer(order / injections, rng.uniform(2, 9, features)) + rng.uniform(0, 6, features))
    values = 10 + drift + 0.2 * rng.standard_t(3, drift.shape)
    values[:, ::10][rng.random((injections, features // 10)) < 0.1] = np.nan
    return order, pd.DataFrame(values).add_prefix("feature ")


def read(path):
    table = pd.read_csv(path, index_col=False, skipinitialspace=True)
    if "order" not in table:
        raise ValueError(f"no column is named 'order'; the first is {table.columns[0]!r}")
    features = table.drop(columns=NOT_FEATURES, errors="ignore")
    features = features.loc[:, ~features.columns.str.startswith("Unnamed: ")]  # row names, or a last comma
    if features.empty:
        raise ValueError(f"the table needs rows, and a column besides {', '.join(NOT_FEATURES)}")
    for name, column in features.select_dtypes(exclude="number").items():
        text = column.dropna()[pd.to_numeric(column.dropna(), errors="coerce").isna()]
        example = "".join(f", such as {cell!r}" for cell in text.head(1))
        raise ValueError(f"column {name!r} holds text{example}, and only {', '.join(NOT_FEATURES)} may")
    order = table["order"]
    if not pd.api.types.is_numeric_dtype(order):
        order = pd.to_datetime(order, format="ISO8601", utc=True).dt.tz_localize(None)
    return order.to_numpy(), features


def draw(order, features, trend, path):
    figure = Figure(figsize=(10, 5), layout="constrained")
    shown, rows = np.unique(np.linspace(0, features.shape[1] - 1, 6).astype(int)), np.argsort(order)
    for position, column in enumerate(shown, start=1):
        axes = figure.add_subplot(2, 3, position)
        axes.plot(order, features.iloc[:, column], ".", color="0.65", markersize=3)
        axes.plot(order[rows], trend[rows, column], linewidth=2)
        axes.set_title(features.columns[column], parse_math=False)
    figure.supxlabel("run order")
    figure.savefig(path, dpi=90)


def span(text):
    return text if text == "auto" else float(text)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "table", nargs="?", help="a comma-separated UTF-8 file with a column 'order' and one per feature"
    )
    parser.add_argument("--span", type=span, default=0.3, help="a share of the rows, or auto")
    parser.add_argument("--picture", default="smoothed.png")
    arguments = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("gpusmooth").setLevel(logging.INFO)  # says which device runs, and why
    try:
        order, features = read(arguments.table) if arguments.table else simulate()
        start = time.perf_counter()
        trend = gs.loess(order, features.to_numpy(), span=arguments.span, iterations=3)
        seconds = time.perf_counter() - start
        draw(order, features, trend, arguments.picture)
    except (UnicodeError, pd.errors.ParserError) as error:
        parser.error(f"{arguments.table} must be comma-separated UTF-8: {error}")
    except (OSError, TypeError, ValueError) as error:
        parser.error(str(error))
    print(f"smoothed {trend.shape[1]:,} features of {len(order):,} samples in {seconds:.2f} s")
    print(f"saved {arguments.picture}")


if __name__ == "__main__":
    main()
