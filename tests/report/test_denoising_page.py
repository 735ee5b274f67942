import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import cavity
from cavity.denoising.fit import Locality
from cavity.files import as_dataset
from cavity.files.dataset import strings
from cavity.report.denoising.sections import Study, denoising_page
from cavity.report.denoising.verdict import verdict
from cavity.report.scatter import Labels

MARKUP = "</script><!--<img src=x onerror=alert(1)>&amp;"
INKED = """canvas => {
    const {data} = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
    return data.filter((blue, at) => at % 4 == 2 && blue > 150 && data[at - 2] < 40).length;
}"""


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or pytest.skip("Chromium is not installed")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def show(browser, tmp_path):
    """Opens a page, which must raise no error and ask for no other file."""
    page, events = browser.new_page(), []
    for event in ("pageerror", "dialog"):
        page.on(event, lambda what: events.append(what))
    page.on("console", lambda message: message.type == "error" and events.append(message))
    page.on("request", lambda r: r.url.endswith("report.html") or events.append(r.url))

    def open_page(html):
        (tmp_path / "report.html").write_text(html, encoding="utf-8")
        page.goto((tmp_path / "report.html").as_uri())
        return page

    yield open_page
    page.close()
    assert events == []


@pytest.fixture(scope="module")
def study():
    rng = np.random.default_rng(0)
    groups = rng.integers(3, size=120)
    x = rng.normal(size=(120, 60)) + rng.normal(size=(3, 60))[groups]
    dataset = as_dataset(pd.DataFrame(x).add_suffix(MARKUP, axis=0).add_suffix(MARKUP, axis=1))
    labels = Labels(MARKUP, strings(["a", "b", MARKUP])[groups])
    return cavity.denoise(dataset), dataset, labels


def test_names_stay_text(show, study):
    fit, dataset, labels = study
    fit = replace(fit, notes=(MARKUP,), local=(Locality(1, "samples", np.array([4, 5])),))
    page = show(denoising_page(fit, dataset, MARKUP, labels))
    assert page.locator("img").count() == 0
    cards = ".cards >> nth=0", ".cards >> nth=1"
    for place in ("h1", *cards, ".legend >> nth=0", "section:last-of-type li:last-child"):
        assert MARKUP in page.locator(place).inner_text()
    assert "carried by 2 samples" in page.locator("table").first.inner_text()
    assert page.locator("h2").count() == 9


def test_the_plots_answer_the_reader(show, study):
    page = show(denoising_page(*study[:2], "x.csv", study[2]))
    ours, theirs = page.locator("canvas").all()
    assert min(ours.evaluate(INKED), theirs.evaluate(INKED)) > 100
    page.locator(".legend button:visible").last.click()
    assert theirs.evaluate(INKED) == 0
    page.locator(".legend button:visible").last.click()

    scores, box = study[0].pca_scores, theirs.bounding_box()
    last = scores[:, 0].argmax()
    across, up = (0.04 + (scores[last] - scores.min(0)) / np.ptp(scores, axis=0)) / 1.08
    x, y = 52 + across * (box["width"] - 60), 8 + (1 - up) * (box["height"] - 48)
    theirs.hover(position={"x": x, "y": y})
    assert page.locator(".pointed").inner_text().startswith(f"{last}{MARKUP}")

    points = theirs.evaluate(INKED)
    page.locator("select").last.select_option("Histogram")
    assert theirs.evaluate(INKED) > 2 * points
    page.set_viewport_size({"width": 375, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 375


def test_outliers_are_marked_and_the_prior_can_be_switched_off(show, study):
    fit, dataset, _ = study
    page = show(denoising_page(fit, dataset, "x.csv"))
    ours, picture = page.locator("canvas").first, "canvas => canvas.toDataURL()"
    plain = ours.evaluate(picture)
    page.locator("select").first.select_option("Without the prior")
    assert ours.evaluate(picture) != plain
    page = show(denoising_page(replace(fit, outliers=np.array([5])), dataset, "x.csv"))
    assert ours.evaluate(picture) != plain and page.locator("img").count() == 0
    assert f"5{MARKUP}" in page.locator("section", has_text="Noise over typical").inner_text()


def test_the_plots_can_be_coloured_by_group_and_by_batch(show, study):
    fit, dataset, labels = study
    batches = strings(["early", "late"])[np.arange(120) % 2]
    page = show(denoising_page(fit, dataset, "x.csv", labels, study=Study(batches)))
    ours, pictures = page.locator("canvas").first, set()
    for title, first in [("the groups found", "0 ("), ("batch", "early (60)"), (MARKUP, "<")]:
        page.locator("select[name=Colour]").select_option(title)
        assert page.locator(".legend:visible").inner_text().startswith(first)
        pictures.add(ours.evaluate("canvas => canvas.toDataURL()"))
        page.locator(".legend button:visible").last.click()
    assert len(pictures) == 3


def test_the_spectrum_ends_before_the_values_that_the_search_left_too_low(study):
    fit, dataset, _ = study
    values = np.array([3, 2, 0.99, 0.98, 0.97, 0.6, 0.3])
    fit = replace(fit, diagnostics=replace(fit.diagnostics, spectrum=values))
    picture = denoising_page(fit, dataset, "x").split("<svg")[1].split("</svg>")[0]
    # Two of the dots are the legend's.
    assert picture.count("<circle") == 5 + 2


def test_a_hundred_thousand_samples(show, study):
    fit, dataset, _ = study
    scores = np.random.default_rng(0).normal(size=(100_000, 2))
    arrays = dict.fromkeys(("scores", "field_scores", "pca_scores"), scores)
    large = replace(fit, **arrays, field_sd=np.full(scores.shape, 0.3), sample_names=None)
    html = denoising_page(large, dataset, "x.csv", Labels("age", scores[:, 0]))
    page = show(html)
    assert len(html) < 3e6
    assert page.locator("*").count() < 1500
    assert page.locator(".legend button:visible").count() == 8


def test_rank_zero(show):
    dataset = as_dataset(np.random.default_rng(1).normal(size=(60, 40)))
    page = show(denoising_page(cavity.denoise(dataset), dataset, "noise.npy"))
    assert "No component" in page.locator(".verdict").inner_text()
    assert (page.locator("canvas").count(), page.locator("svg").count()) == (0, 2)


def test_the_verdict_compares_like_with_like(study):
    """PCA may put an inversion first, and its tiny error says nothing about ancestry."""
    fit = replace(
        study[0],
        local=(Locality(1, "features", np.arange(5)),),
        error=np.array([0.01, 0.001]),
        pca_scores=study[0].pca_scores[:, ::-1],
        pca_error=np.array([0.002, 0.2]),
    )
    assert "is 1%, against 20% for PCA" in verdict(fit)


def test_noise_makes_up_no_more_than_the_components_leave():
    rng = np.random.default_rng(0)
    x = 0.5 * np.outer(rng.choice([-1, 1], 200), rng.choice([-1, 1], 100)) + rng.normal(
        size=(200, 100)
    )
    fit = cavity.denoise(x)
    fit = replace(fit, diagnostics=replace(fit.diagnostics, noise_share=1.0))
    left = 1 - fit.explained_variance_ratio.sum()
    assert f"Noise makes up {left:.0%} of" in denoising_page(fit, as_dataset(x), "x")
