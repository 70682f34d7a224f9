"""Runs the course. `python tests/test_notebooks.py` runs it and saves the outputs."""

import ast
import json
import re
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

FOLDER = Path(__file__).parents[1] / "notebooks"
NOTEBOOKS = sorted(FOLDER.glob("*.ipynb"))


def cells(path, kind):
    found = json.loads(path.read_text("utf-8"))["cells"]
    return [
        cell | {"source": "".join(cell["source"])} for cell in found if cell["cell_type"] == kind
    ]


def execute(path, folder, extra_cells=()):
    import nbclient
    import nbformat

    notebook = nbformat.read(path, 4)
    notebook.cells += [nbformat.v4.new_code_cell(source) for source in extra_cells]
    options = {"record_timing": False, "store_widget_state": False, "timeout": 300}
    return nbclient.execute(notebook, cwd=str(folder), **options)


@pytest.mark.notebooks
@pytest.mark.parametrize(
    "path",
    [
        pytest.param(p, id=p.stem, marks=[pytest.mark.torch] * ("frameworks" in p.name))
        for p in NOTEBOOKS
    ],
)
def test_it_runs_and_its_solutions_pass(path, tmp_path):
    prose = "\n".join(cell["source"] for cell in cells(path, "markdown"))
    solutions = re.findall(r"<details>.*?```python\n(.*?)```", prose, re.DOTALL)
    assert len(solutions) in (2, 3)
    done = execute(path, tmp_path, solutions).cells
    assert [cell.outputs[0].text[0] for cell in done[-len(solutions) :]] == ["✓"] * len(solutions)
    assert not [
        o.text for cell in done for o in cell.get("outputs", []) if o.get("name") == "stderr"
    ]


def test_all_eight_are_saved_with_their_figures():
    assert len(NOTEBOOKS) == 8
    for path in NOTEBOOKS:
        outputs = [output for cell in cells(path, "code") for output in cell["outputs"]]
        assert any("image/png" in output.get("data", {}) for output in outputs), path


def test_the_two_languages_compute_the_same():
    def without_words(path):
        code = "\n".join(cell["source"] for cell in cells(path, "code"))
        code = re.sub(r"(?m)^words = .*|\bwords=words,?|^ax.xaxis.set_major_formatter.*", "", code)
        return re.sub(r"""Constant\(value=('[^']*'|"[^"]*")\)""", "text", ast.dump(ast.parse(code)))

    assert without_words(NOTEBOOKS[0]) == without_words(NOTEBOOKS[1])


@pytest.fixture
def jupyter_lab(tmp_path):
    """A server on this computer's loopback address, with one notebook."""
    import nbformat

    sources = [
        "import gdjax as gd\ngd.explore(gd.problems.himmelblau, [0, 0])",
        "gd.descend(gd.sum_of_squares, [1.0] * 5000, step_size=-1e-9, steps=10**7)",
    ]
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    notebook = nbformat.v4.new_notebook(
        cells=list(map(nbformat.v4.new_code_cell, sources)), metadata=kernel
    )
    nbformat.write(notebook, tmp_path / "live.ipynb")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    token = secrets.token_hex()
    command = [
        *(sys.executable, "-m", "jupyterlab", "--no-browser", "--allow-root", "--ip=127.0.0.1"),
        *(
            f"--port={port}",
            f"--IdentityProvider.token={token}",
            f"--LabApp.workspaces_dir={tmp_path}",
        ),
        *("--LabApp.news_url=None", "--LabApp.extension_manager=readonly"),
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    ]
    with subprocess.Popen(command, cwd=tmp_path) as server:
        try:
            for _ in range(240):
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.25)
            yield f"http://127.0.0.1:{port}/lab/tree/live.ipynb?token={token}"
        finally:
            server.terminate()


@pytest.mark.browser
def test_a_slider_and_a_progress_bar_in_jupyter_lab(jupyter_lab, tmp_path):
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=90_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1400, "height": 1100})
        page.goto(jupyter_lab)
        expect(page.get_by_text("| Idle")).to_be_visible()
        page.locator(".jp-CodeCell .cm-content").first.click()
        page.keyboard.press("Shift+Enter")
        picture = page.locator("img.widget-image")
        expect(page.get_by_text("Diagnosis: converged")).to_be_visible()
        before = picture.screenshot()
        slider = page.locator(".noUi-target").first
        slider.click(position={"x": slider.bounding_box()["width"] * 0.05, "y": 2})
        expect(page.get_by_text("Diagnosis: step_too_small")).to_be_visible()
        assert picture.screenshot() != before
        page.locator(".jp-CodeCell .cm-content").nth(1).click()
        page.keyboard.press("Shift+Enter")
        expect(page.locator(".widget-hprogress")).to_be_visible()
        page.screenshot(path=tmp_path / "explore.png")


if __name__ == "__main__":
    import nbformat

    for path in NOTEBOOKS:
        notebook = execute(path, tempfile.gettempdir())
        for cell in notebook.cells:
            if "outputs" in cell:  # a progress bar closes itself only in a live notebook
                cell.outputs = [
                    o for o in cell.outputs if "%|" not in o.get("data", {}).get("text/plain", "")
                ]
        nbformat.write(notebook, path)
