"""The example script and the code in the docs run."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if "```python" in page.read_text("utf-8")
]


def run_example(folder, *arguments):
    command = [sys.executable, ROOT / "examples" / "smooth_table.py", *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def test_simulated_table(tmp_path):
    outcome = run_example(tmp_path)
    assert "running on" in outcome.stderr
    assert "smoothed 5,000 features of 500 samples" in outcome.stdout
    assert (tmp_path / "smoothed.png").read_bytes().startswith(b"\x89PNG")


def test_table_from_a_file(tmp_path):
    # With row names, dates, spaces after the commas, and one comma too many.
    rows = "".join(f"{k}, 2024-01-{k + 1:02}, QC, {k * k}, {'' if k == 3 else k},\n" for k in range(20))
    (tmp_path / "table.csv").write_text(",order,label,$\\bad$,b\n" + rows)
    outcome = run_example(tmp_path, "table.csv")
    assert outcome.returncode == 0
    assert "smoothed 2 features of 20 samples" in outcome.stdout
    (tmp_path / "table.csv").write_text(",order,kind,a,b\n" + rows)
    assert "column 'kind' holds text, such as 'QC'" in run_example(tmp_path, "table.csv").stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_code_in_the_docs(page, caplog):
    caplog.set_level("WARNING", "gpusmooth")  # restored afterwards, whatever the page sets
    names = {}
    for block in re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL):
        exec(block, names)
    assert "gs" in names
