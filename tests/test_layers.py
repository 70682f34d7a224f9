"""Imports point one way, and none reaches into JAX's private modules."""

import re
from pathlib import Path

import pytest

import gdjax

LAYERS = [
    {"_types", "messages", "result", "inputs", "points", "lesson", "problems", "formula", "tables"},
    {"_runtime"},
    {"objective", "batches", "estimates"},
    {"task", "status", "run", "history", "python_loop", "curvature"},
    {"methods", "plan", "scans", "driver"},
    {"descent"},
    {"reference"},
    {"cell_loop", "cells", "ranking", "tuning", "fit", "sweep", "walkthrough"},
    {"gradient_check", "path_check", "parting", "compare"},
    {"diagnosis", "regression"},
    {"plot", "display"},
    {"cli", "explorer", "exercise", "course", "storage", "__main__", "__init__"},
]
HEIGHT = {name: height for height, names in enumerate(LAYERS) for name in names}
ROOT = Path(gdjax.__file__).parent


@pytest.mark.parametrize("room", sorted(HEIGHT))
def test_imports(room):
    files = [*ROOT.glob(f"{room}.py"), *ROOT.glob(f"{room}/**/*.py")]
    for file in files:
        source = file.read_text("utf-8")
        imported = re.findall(r"^\s*(?:from|import) gdjax\.(\w+)", source, re.MULTILINE)
        assert all(HEIGHT[name] <= HEIGHT[room] for name in imported), file
        assert "._src" not in source, file
        if room not in ("plot", "cli"):
            assert not re.search(r"(from|import) matplotlib", source), file
