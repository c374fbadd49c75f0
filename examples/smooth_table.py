"""Smooth every feature of a table against run order, and save a picture of a few.

Without a file, it simulates 5,000 drifting features with outliers and gaps.
"""

import argparse
import csv
import logging
import re
import time

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import gpusmooth as gs

NOT_FEATURES = ["batch", "isqc", "label"]


def simulate(injections=500, features=5000):
    rng = np.random.default_rng(0)
    order = rng.permutation(injections) + 1
    drift = np.sin(np.outer(order / injections, rng.uniform(2, 9, features)) + rng.uniform(0, 6, features))
    values = 10 + drift + 0.2 * rng.standard_t(3, drift.shape)
    values[:, ::10][rng.random((injections, features // 10)) < 0.1] = np.nan
    return order, pd.DataFrame(values).add_prefix("feature ")


def plain(name):
    """A column's name without case, spaces or underscores."""
    return "".join(name.replace("_", " ").split()).casefold()


def first_text(column):
    """A cell that keeps a column from being numbers."""
    cells = column.dropna()
    return next(iter(cells[pd.to_numeric(cells, errors="coerce").isna()]), cells.iloc[0])


def run_order(column):
    if pd.api.types.is_numeric_dtype(column):
        return column.to_numpy()
    dates = pd.to_datetime(column, format="ISO8601", utc=True, errors="coerce")
    if (unread := dates.isna() & column.notna()).any():
        cell = first_text(column[unread])
        raise ValueError(f"column {column.name!r} must hold numbers, or dates like 2024-01-31; got {cell!r}")
    return dates.dt.tz_localize(None).to_numpy()


def features_of(table):
    """The columns of numbers. The others are named, since one stray word makes a column text."""
    skipped = {}
    for name, column in table.items():
        if plain(name) in NOT_FEATURES or name.startswith("Unnamed: "):  # row names, or a last comma
            skipped[name] = repr(name)
        elif not pd.api.types.is_any_real_numeric_dtype(column):
            skipped[name] = f"{name!r} (text, such as {str(first_text(column))!r})"
    if skipped:
        print("skipped", ", ".join(skipped.values()))
    if any(re.search(r"'-?\d+,\d+'\)$", reason) for reason in skipped.values()):
        print("for numbers with a decimal comma, pass --decimal ,")
    if len(skipped) == table.shape[1]:
        raise ValueError("no column of numbers is left to smooth")
    return table.drop(columns=list(skipped))


def read(path, order, **layout):
    # Without a separator, pandas takes it from the header.
    table = pd.read_csv(path, engine="python", index_col=False, skipinitialspace=True, **layout)
    table = table.dropna(how="all")
    names = [name for name in table if plain(name) == plain(order)]
    if len(names) != 1:
        header = [name[:30] for name in table.columns[:4]]
        raise ValueError(
            f"the first line must name one column {order!r}, but was read as {header} and so on. "
            r"Name the column with --order, or the separator, as in --sep '\t'"
        )
    if table.empty:
        raise ValueError(f"{path} has no rows")
    return run_order(table.pop(names[0])), features_of(table)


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
    parser.add_argument("table", nargs="?", help="a text file with a header, and a row for each sample")
    parser.add_argument("--order", default="order", help="the column of run order, in any case or spacing")
    parser.add_argument("--sep", help="by default the header's: a comma, tab or semicolon")
    parser.add_argument("--decimal", default=".", help="the decimal mark")
    parser.add_argument("--encoding", default="utf-8-sig", help="by default UTF-8")
    parser.add_argument("--span", type=span, default=0.3, help="a share of the rows, or auto")
    parser.add_argument("--picture", default="smoothed.png")
    arguments = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("gpusmooth").setLevel(logging.INFO)  # says which device runs, and why
    layout = {name: getattr(arguments, name) for name in ("sep", "decimal", "encoding")}
    try:
        order, features = read(arguments.table, arguments.order, **layout) if arguments.table else simulate()
        start = time.perf_counter()
        trend = gs.loess(order, features.to_numpy(), span=arguments.span, iterations=3)
        seconds = time.perf_counter() - start
        draw(order, features, trend, arguments.picture)
    except UnicodeError as error:
        parser.error(f"{error}. Save the table as UTF-8, or pass --encoding, such as cp1252 or utf-16")
    except (csv.Error, pd.errors.ParserError) as error:
        parser.error(f"{arguments.table} must be a table with its header in the first line: {error}")
    except (LookupError, OSError, TypeError, ValueError) as error:
        parser.error(str(error))
    print(f"smoothed {trend.shape[1]:,} features of {len(order):,} samples in {seconds:.2f} s")
    print(f"saved {arguments.picture}")


if __name__ == "__main__":
    main()
