"""The HTML page, in headless Chromium."""

import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright
from support.project import Project
from support.records import healthy_method

from pytest_etdebug.data.capture import Capture
from pytest_etdebug.reports import html
from pytest_etdebug.reports.data import unchecked_case

MARKUP = "</script><img src=x onerror=alert(1)>"
TESTS = f"""
from support import passes
from support.models import Chain

@pytest.mark.parametrize("name", [{MARKUP!r}])
def test_markup(etdebug, name):
    model = torch.nn.Sequential()
    model.add_module("<b>bold", Chain())
    etdebug.check(model, X, snapshot=False)

def test_broken(etdebug):
    etdebug.check(Chain(), X, passes=[passes.KeepsOnlyVal()])
"""


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture(scope="module")
def report(tmp_path_factory, can_trace):
    project = Project(tmp_path_factory.mktemp("html") / "project", runner="local" if can_trace else "none")
    project.write_test(TESTS)
    assert project.pytest("--etdebug-html=report.html").outcomes == {"failed": 1, "passed": 1}
    return project.root / "report.html"


@pytest.fixture
def page(report, browser):
    page = browser.new_page(offline=True)
    trouble = []
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("request", lambda request: request.url.startswith("file:") or trouble.append(request.url))
    page.goto(report.as_uri())
    yield page
    page.close()
    assert trouble == []


@pytest.mark.parametrize(
    ("pane", "text"), [("source", "b.cos()"), ("graph", "aten_cos_default ="), ("instructions", "aten::cos.out")]
)
def test_a_click_in_one_pane_highlights_the_others(page, pane, text):
    page.get_by_text("test_markup").click()
    page.locator(f"#{pane} .row", has_text=text).click()

    expect(page.locator("#source .linked")).to_contain_text(["c = b.cos()"])
    expect(page.locator("#graph .linked")).to_have_count(1)
    expect(page.locator("#graph .linked")).to_contain_text(["aten_cos_default ="])
    expect(page.locator("#instructions .linked.heading")).to_contain_text(["aten::cos.out"])


def test_markup_in_names_stays_text(page):
    page.get_by_text(MARKUP).click()

    expect(page.locator("#title")).to_contain_text(MARKUP)
    expect(page.locator("#graph")).to_contain_text("in <b>bold")
    assert page.locator("img, #graph b").count() == 0


def test_a_finding_shows_its_pass_and_its_place(page):
    page.get_by_text("test_broken").click()
    page.get_by_role("button", name="Show").first.click()

    expect(page.locator(".finding.error .origin")).to_contain_text("KeepsOnlyVal")
    expect(page.locator("#instructions .faulty.cursor")).to_contain_text("aten::clamp.out")
    expect(page.locator("#source .linked")).to_contain_text("a.relu()")
    expect(page.locator("#instructions .excused").first).to_contain_text("object none · file 1")


def test_keyboard_and_filter(page):
    page.keyboard.press("/")
    page.keyboard.type("markup")
    expect(page.locator("#cases a")).to_have_count(1)
    for key in ("Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    page.locator("#graph").press("End")
    page.keyboard.press("ArrowUp")
    expect(page.locator("#source .linked")).to_contain_text("c.exp()")

    page.keyboard.press("/")
    page.keyboard.type("aten.sin")
    expect(page.locator("#graph .row")).to_have_count(1)
    page.locator("#graph").press("Escape")
    expect(page.locator("#overview")).to_be_visible()


def test_light_and_dark(page):
    def background():
        return page.locator("body").evaluate("body => getComputedStyle(body).backgroundColor")

    light = background()
    page.emulate_media(color_scheme="dark")
    assert background() != light
    page.get_by_text("Light / dark").click()
    assert background() == light


def test_only_the_visible_rows_of_5000_nodes_are_drawn(page, tmp_path):
    capture = Capture((healthy_method([["sin"]] * 5000),))
    case = unchecked_case() | {"test": "big", "outcome": "passed", "page": html.page_data(capture)}
    (tmp_path / "big.html").write_text(html.render([case]))

    page.goto((tmp_path / "big.html").as_uri())
    page.locator("#instructions").press("End")

    expect(page.locator("#graph .linked")).to_contain_text("sin_4999")
    assert page.locator(".row").count() < 200
