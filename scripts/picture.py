"""Takes the docs' picture of the HTML report: ``make picture``. It needs Chromium."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

EXAMPLES = Path(__file__).parents[1] / "examples"
TEST = """
import torch
from models import CNN
from passes import ReluToClamp

def test_cnn(etdebug):
    torch.manual_seed(0)
    etdebug.check(CNN(), (torch.randn(1, 3, 8, 8),), passes=[ReluToClamp(keep_meta=False)])
"""


def write_report(folder):
    for name in ("models.py", "passes.py"):
        shutil.copy(EXAMPLES / name, folder)
    (folder / "test_models.py").write_text(TEST)
    # The test fails, which is what the picture shows.
    subprocess.run([sys.executable, "-m", "pytest", "-q", "--tb=line", "--etdebug-html=report.html"], cwd=folder)
    return folder / "report.html"


with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium") or shutil.which("chromium-browser"))
    page = browser.new_page(viewport={"width": 1360, "height": 860})
    page.goto(write_report(Path(folder)).as_uri())
    page.get_by_role("button", name="Show").click()
    page.screenshot(path=sys.argv[1])
