"""Imports go one way, from the public functions down to the back end."""

import ast
from pathlib import Path

PACKAGE = Path(__file__).parents[1] / "gpusmooth"
# Each may import only from the lines above its own.
LAYERS = [
    "_config",
    "_tuning",
    "_backend",
    "_data _local",
    "_engines _scale",
    "_execute",
    "_inference _grid _cyclic _drift",
    "_api",
    "plot sklearn __init__",
]


def test_no_module_imports_from_above():
    level = {name: number for number, line in enumerate(LAYERS) for name in line.split()}
    upward = set()
    for path in PACKAGE.rglob("*.py"):
        parts = path.relative_to(PACKAGE).with_suffix("").parts
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.level == len(parts):
                target = (node.module or node.names[0].name).split(".")[0]
                if level[target] >= level[parts[0]]:
                    upward.add((path.relative_to(PACKAGE).as_posix(), target))
    assert not upward
