"""No formula overflows in a real browser: in a JupyterLab cell, or in the report on a phone."""

import json
import os
import secrets
import shutil
import subprocess
import sys
import time

import nbformat
import pytest
from duality.catalogue import CATALOGUE, create_certificates
from playwright.sync_api import sync_playwright

import convexsvm as cs
from convexsvm.verify import main

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="Chromium is not on PATH")

CELL_WIDTH = 848
PHONE_WIDTH = 390
STARTUP_TIMEOUT = 120  # seconds
NOTEBOOK_PROBLEMS = ["slack_svm", "nu_svm", "svr", "entrywise_lp", "diet_lp", "qcqp", "loop_svm"]


@pytest.fixture
def page():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM)
        page = browser.new_page()
        page.set_default_timeout(1000 * STARTUP_TIMEOUT)
        yield page
        browser.close()


@pytest.fixture
def jupyter_url(tmp_path):
    """Serve `tmp_path` with JupyterLab, which bundles MathJax. Return a template for a URL."""
    token, runtime_directory = secrets.token_hex(), tmp_path / "runtime"
    environment = os.environ | {
        "JUPYTER_TOKEN": token,
        "JUPYTER_CONFIG_DIR": str(tmp_path / "config"),
        "JUPYTER_RUNTIME_DIR": str(runtime_directory),
    }
    options = [
        "--no-browser",
        "--allow-root",
        "--ip=127.0.0.1",
        "--port=0",
        "--LabApp.news_url=None",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        "--LabApp.extension_manager=readonly",
    ]
    command = [sys.executable, "-m", "jupyterlab", *options]
    with subprocess.Popen(command, cwd=tmp_path, env=environment) as server:
        try:
            port = wait_for_port(server, runtime_directory)
            yield f"http://127.0.0.1:{port}/lab/tree/{{}}?token={token}"
        finally:
            server.terminate()


def wait_for_port(server, runtime_directory):
    deadline = time.monotonic() + STARTUP_TIMEOUT
    while server.poll() is None and time.monotonic() < deadline:
        for path in runtime_directory.glob("jpserver-*.json"):
            if (text := path.read_text("utf-8")).endswith("}"):
                return json.loads(text)["port"]
        time.sleep(0.1)
    pytest.fail("JupyterLab did not start")


def write_notebook(path, displays):
    outputs = [
        nbformat.v4.new_output("display_data", {"text/latex": display._repr_latex_()})
        for display in displays
    ]
    cell = nbformat.v4.new_code_cell(outputs=outputs)
    nbformat.write(nbformat.v4.new_notebook(cells=[cell]), path)


def test_displays_fit_a_notebook_cell(page, jupyter_url, tmp_path):
    displays = create_certificates()
    displays["index notation"] = cs.dual(CATALOGUE["rkhs_svm"], notation="index")
    for name in NOTEBOOK_PROBLEMS:
        dual = cs.dual(CATALOGUE[name])
        displays |= {name: dual, f"{name} steps": dual.steps}
    write_notebook(tmp_path / "displays.ipynb", displays.values())

    page.goto(jupyter_url.format("displays.ipynb"))
    formulas = page.locator(".jp-OutputArea-output mjx-math")
    formulas.nth(len(displays) - 1).wait_for(state="attached")
    page.evaluate("document.fonts.ready")
    widths = formulas.evaluate_all("nodes => nodes.map(n => n.getBoundingClientRect().width)")

    assert page.locator("mjx-merror, mjx-mtext[style*='red']").count() == 0
    assert min(widths) > 100
    measured = dict(zip(displays, widths, strict=True))
    assert {name: width for name, width in measured.items() if width > CELL_WIDTH} == {}


@pytest.mark.parametrize("options", [[], ["--form", "nu", "--kernel", "rbf"]])
def test_report_fits_a_phone(page, tmp_path, options):
    data_path, report_path = tmp_path / "data.csv", tmp_path / "report.html"
    data_path.write_text("x,y\n0,a\n1,a\n2,a\n4,b\n5,b\n7,b\n")
    main([str(data_path), "--html", str(report_path), *options])

    page.set_viewport_size({"width": PHONE_WIDTH, "height": 800})
    page.goto(report_path.as_uri())
    assert page.locator("math").count() > 50
    overflowing = page.evaluate("""
        [...document.querySelectorAll("html, .half, dd, .checks div")]
            .filter(node => node.scrollWidth > node.clientWidth)
            .map(node => node.textContent.replace(/\\s+/g, " ").slice(0, 120))
    """)
    assert overflowing == []
