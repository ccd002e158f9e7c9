import os
import shutil
from pathlib import Path

import pytest
from makers import read_rows, write_rows

import featurekit

HOSTILE = ["<script>document.title='x'</script>", "=1+1", "@SUM(A1)", "<img src=x onerror=alert(1)>"]


@pytest.fixture(scope="module")
def browser():
    chromium = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        pytest.skip("Chromium is not on PATH, and CHROMIUM does not name it")
    from playwright.sync_api import sync_playwright

    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-quic", "--disable-sync"]
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium, args=quiet) as opened:
        yield opened


@pytest.fixture
def hostile(manifest, network):
    rows = read_rows(manifest)
    classes = {"pTa": "$\\bad{$ <b>", "T2b": "=2+2"}
    names = {f"p{at:02}": f"{HOSTILE[at % 4]}{at}" for at in range(24)}
    write_rows(
        manifest,
        [
            row
            | {
                "patient_id": names[row["patient_id"]],
                "label": classes[row["label"]],
                "site": HOSTILE[row["site"] == "a"],
            }
            for row in rows
        ],
    )
    return featurekit.run(**network, folds=3, repeats=1, permutations=0, classifier="default")


def test_the_report_opens_offline_and_fits_screen_and_paper(study, browser):
    page, asked = browser.new_page(viewport={"width": 420, "height": 800}), []
    page.on("request", lambda request: asked.append(request.url))
    page.goto(Path(shutil.copy(study.report, "alone.html")).absolute().as_uri())
    assert len([url for url in asked if not url.startswith("data:")]) == 1
    assert page.locator(".answer p").count() == 3 and f"{study.auc.estimate:.2f}" in page.inner_text(".answer")
    assert page.evaluate("document.images.length >= 11 && [...document.images].every(image => image.naturalWidth > 50)")
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    methods = page.text_content("#methods") + page.text_content("#supplementary-methods")
    assert all(
        part in methods for part in ("4-fold", "repeated 2 times", "99 permutations", "32 pixels", "within sites")
    )
    assert page.is_visible("#characteristics") and not page.is_visible("#metrics-checklist")
    page.emulate_media(media="print")
    assert page.evaluate("[...document.querySelectorAll('.table, figure')].every(part => part.checkVisibility())")
    assert page.pdf().startswith(b"%PDF")


def test_a_notebook_shows_the_report(study, browser):
    page = browser.new_page()
    page.set_content(study._repr_html_())
    assert page.frame_locator("iframe").locator("h1").inner_text() == "NMIBC vs MIBC"


def test_users_text_stays_text_in_the_pages(hostile, browser):
    for path in (hostile.report, Path("featurekit-out/check.html")):
        page = browser.new_page()
        page.goto(path.absolute().as_uri())
        assert page.locator("script, img[src=x], h1 b").count() == 0
        assert HOSTILE[0] in page.inner_text("body")


def test_users_text_stays_text_in_a_spreadsheet(hostile):
    cells = [cell for row in read_rows(hostile.folder / "predictions.csv") for cell in row.values()]
    assert "'=1+11" in cells and not any(cell.startswith(("=", "@")) for cell in cells)
    assert "=1+11" in set(hostile.predictions["patient_id"])
