"""Run the python blocks of the pages given, or of all, and save the pictures that they draw.

An image in docs/pictures shows the pyplot figure that the block before it made.
"""

import contextlib
import io
import re
import sys
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
from PIL import Image

DOCS = Path(__file__).resolve().parent
PAGES = [
    page
    for page in [DOCS.parent / "README.md", *sorted(DOCS.glob("*.md"))]
    if "```python" in page.read_text("utf-8")
]
BLOCK_OR_PICTURE = re.compile(r"```python\n(.*?)```|!\[[^]]*\]\(((?:docs/)?pictures/[^)]+)\)", re.DOTALL)


def run(page):
    """Run a page in an empty folder. Returns the names that it defines, and its figures by their paths."""
    page, names, figures = Path(page).resolve(), {}, {}
    text = page.read_text("utf-8")
    plt.switch_backend("agg")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for match in BLOCK_OR_PICTURE.finditer(text):
            code, picture = match.groups()
            if picture is None:
                plt.close("all")
                lines_before = "\n" * text.count("\n", 0, match.start(1))  # for tracebacks
                exec(compile(lines_before + code, page, "exec"), names)
            elif plt.get_fignums():
                figures[page.parent / picture] = plt.figure(plt.get_fignums()[0])
                plt.close()
            else:
                raise ValueError(f"{page.name}: the block before {picture} draws no pyplot figure for it")
    plt.close("all")
    return names, figures


def save(figure, path):
    """With a palette, the file is a third of the size."""
    png = io.BytesIO()
    figure.savefig(png, dpi=90, bbox_inches="tight")
    Image.open(png).convert("RGB").quantize(method=Image.Quantize.MAXCOVERAGE).save(path, optimize=True)


if __name__ == "__main__":
    for page in sys.argv[1:] or PAGES:
        for path, figure in run(page)[1].items():
            save(figure, path)
            print(f"saved {path.name}, {path.stat().st_size // 1000} kB")
