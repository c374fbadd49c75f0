"""The example script and the code in the docs run."""

import subprocess
import sys

import pytest
from numpy.testing import assert_array_equal

from docs import pictures
from examples import smooth_table

ROWS = [[f"S{k}", k + 1, k // 10, k * k + 0.5, "" if k == 3 else k] for k in range(20)]


def test_simulated_table(tmp_path):
    command = [sys.executable, smooth_table.__file__]
    outcome = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "running on" in outcome.stderr
    assert "smoothed 5,000 features of 500 samples" in outcome.stdout
    assert (tmp_path / "smoothed.png").read_bytes().startswith(b"\x89PNG")


@pytest.fixture
def example(tmp_path, monkeypatch, caplog):
    """Runs the script on the text of a table, and gives the order and features that it would draw."""
    caplog.set_level("WARNING", "gpusmooth")  # restored afterwards
    monkeypatch.chdir(tmp_path)
    drawn, draw = [], smooth_table.draw

    def run(text, *options, encoding="utf-8", picture=False):
        (tmp_path / "table.csv").write_text(text, encoding)
        monkeypatch.setattr(sys, "argv", ["smooth_table.py", "table.csv", *options])
        monkeypatch.setattr(smooth_table, "draw", lambda *arguments: drawn.append(arguments))
        smooth_table.main()
        if picture:
            draw(*drawn[-1])
        return drawn[-1][:2]

    return run


def table(order="order", separator=","):
    lines = [["sample", order, "Batch", "citric acid", "β"], *ROWS]
    return "".join(separator.join(map(str, line)) + "\n" for line in lines)


@pytest.mark.parametrize(
    ("text", "options", "encoding"),
    [
        (table(), [], "utf-8"),
        (table("ORDER", "\t"), [], "utf-8-sig"),
        (table(" Order ", ";") + ";;;;\n", [], "utf-8"),
        (table("Run_Order", ";").replace(".", ","), ["--order", "run order", "--decimal", ","], "utf-8"),
        (table(separator="\t"), ["--encoding", "utf-16"], "utf-16"),
    ],
    ids=["commas", "tabs", "semicolons", "decimal commas", "utf-16"],
)
def test_tables_as_people_save_them(example, capsys, text, options, encoding):
    order, features = example(text, *options, encoding=encoding)
    assert_array_equal(order, range(1, 21))
    assert list(features.columns) == ["citric acid", "β"]
    assert_array_equal(features["citric acid"], [row[3] for row in ROWS])
    assert features["β"].isna().sum() == 1
    assert "skipped 'sample' (text, such as 'S0'), 'Batch'\n" in capsys.readouterr().out


def test_tabs_with_a_comma_in_a_name(example, capsys):
    text = table(separator="\t").replace("citric acid", "1,5-anhydrohexitol")
    with pytest.raises(SystemExit):
        example(text)
    assert r"--sep '\t'" in capsys.readouterr().err
    assert list(example(text, "--sep", r"\t")[1].columns) == ["1,5-anhydrohexitol", "β"]


def test_row_names_dates_spaces_and_one_comma_too_many(example, tmp_path, capsys):
    rows = "".join(f"{k}, 2024-01-{k + 1:02}, QC, {k * k}, {'' if k == 3 else k},\n" for k in range(20))
    example(",order,label,$\\bad$,b\n" + rows, picture=True)
    assert "smoothed 2 features of 20 samples" in capsys.readouterr().out
    assert (tmp_path / "smoothed.png").exists()


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (table().replace("49.5", "n.d."), "'citric acid' (text, such as 'n.d.')"),
        (table(separator=";").replace(".", ","), "pass --decimal ,"),
    ],
    ids=["a stray word", "decimal commas"],
)
def test_a_skipped_feature_is_explained(example, capsys, text, said):
    assert list(example(text)[1].columns) == ["β"]
    assert said in capsys.readouterr().out


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (table("injection"), "with --order"),
        (table().replace("S7,8", "S7,eight"), "got 'eight'"),
        ("order,a\n", "has no rows"),
        ("order,a\n1,x\n", "no column of numbers"),
        ("", "header in the first line"),
    ],
    ids=["no order", "text in the order", "no rows", "no features", "empty"],
)
def test_bad_tables_name_the_cause(example, capsys, text, said):
    with pytest.raises(SystemExit):
        example(text)
    assert said in capsys.readouterr().err


@pytest.mark.parametrize("page", pictures.PAGES, ids=lambda page: page.name)
def test_code_in_the_docs(page, caplog):
    caplog.set_level("WARNING", "gpusmooth")  # restored afterwards, whatever the page sets
    names, figures = pictures.run(page)
    assert "gs" in names
    assert all(path.exists() for path in figures), "run docs/pictures.py"
