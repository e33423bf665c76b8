"""The page in Chromium, served by a real server that real sockets have fed."""

import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import urlencode

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from benchmarks.synthetic import random_fleet
from export.server import export_server
from fewbytes.calibration import Calibration
from fewbytes.encoder import Encoder
from fewbytes.packet import build_hello, build_packet
from server_runtime.page.views import PAGE_ROWS
from server_runtime.process import server_process
from server_runtime.tokens import issue_token
from tests.server_runtime.devices import HTTP, Device
from train.model.architecture import ClassifierSpec
from train.relearn.logs import read_labels, read_results

CLASSES = ('<img src=x onerror="alert(1)">', "</title></svg><b>é</b>")
ODD_NAME = '=1+1, "<b>&amp;</b>" /../?#%41 ' + "长" * 90 + " "
ODD_LABEL = """'-x, "NA" <i>007</i>"""
REFRESH_MS = 5000


@dataclass
class Site:
    urls: list[str]
    results: Path
    password: str
    encoder: Encoder
    payloads: dict[str, bytes]  # one that gets a label, "a", and one that gets "?"

    def send(self, name, answers, tag=None, first_age_s=0):
        """A packet for each answer, a second apart as far as the first one's age allows."""
        ages = [max(0, first_age_s - second) for second in range(len(answers))]
        with Device(self.urls[0]) as device:
            device.ask(build_hello(name, ages=ages))
            for sequence, answer in enumerate(answers):
                device.ask(build_packet(tag or self.encoder.tag, sequence, self.payloads[answer]))


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("page")
    fleet = random_fleet(16, [(6, 8)], ClassifierSpec(2, width=32, hidden=16, blocks=1))
    levels = np.random.default_rng(0).integers(0, 256, (50, 6), np.uint8)
    scores = fleet.logits(fleet.profile(), levels).max(axis=1)
    encoder = replace(fleet.profile().encoder, classes=CLASSES)
    profile = replace(
        fleet.profile(), encoder=encoder, calibration=Calibration(float(scores.mean()))
    )
    export_server(replace(fleet, classes=CLASSES, profiles=(profile,)), folder / "server")
    payloads = {"a": levels[scores.argmax()].tobytes(), "?": levels[scores.argmin()].tobytes()}
    password, results = issue_token(folder / "operators", "ana"), folder / "results.jsonl"
    options = "--operators", folder / "operators", "--results", results
    with server_process(folder / "server", *HTTP, *options) as server:
        site = Site(server.urls, results, password, encoder, payloads)
        for number in range(PAGE_ROWS):
            site.send(f"pump-{number}", "a")
        site.send("stale", "a", tag=encoder.tag ^ 1)
        site.send(ODD_NAME, "aaaaa????a?aaaaaaaaaaaa????", first_age_s=60)
        yield site
        assert "Traceback" not in server.log.read_text()


@pytest.fixture(scope="module")
def tab(site):
    """One browser with one tab. It may ask no other server, and must report no error."""
    chromium = shutil.which("chromium") or pytest.skip("chromium is not installed")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu"])
        account = {"username": "ana", "password": site.password}
        tab, errors, asked = browser.new_page(http_credentials=account), [], []
        tab.on("pageerror", lambda error: errors.append(error))
        tab.on("console", lambda message: errors.append(message.text))
        tab.on("request", lambda request: asked.append((request.method, request.url)))
        tab.errors = errors
        yield tab
        assert not errors
        assert all(method == "GET" and url.startswith(site.urls[-1]) for method, url in asked)


def refresh(tab):
    """As its timer would. Returns once the page shows the answer."""
    tab.evaluate("document.querySelector('h1').id = 'old'")
    tab.dispatch_event("body", "visibilitychange")
    expect(tab.locator("#old")).to_have_count(0)


def test_the_list_is_ordered_paged_searched_and_kept_fresh(site, tab):
    tab.goto(site.urls[-1])
    names = tab.locator("tbody th a")
    expect(tab.locator("h1")).to_have_text(f"1 of {PAGE_ROWS + 2} devices needs attention")
    assert names.all_text_contents()[:3] == ["stale", ODD_NAME, "pump-0"]
    assert tab.locator(".share").all_inner_texts()[:3] == ["–", "33%", "0%"]
    assert tab.locator(".latest bdi").first.text_content() in CLASSES
    assert tab.locator("main img, main b:not(.tile b)").count() == 0
    tab.get_by_text("Next").click()
    expect(names).to_have_text([f"pump-{PAGE_ROWS - 2}", f"pump-{PAGE_ROWS - 1}"])
    tab.get_by_label("Find a device").fill("&AMP")
    expect(names).to_have_count(1)
    site.send("new &amp; late", "a")
    expect(names).to_have_count(2, timeout=6 * REFRESH_MS)
    expect(tab.get_by_label("Find a device")).to_be_focused()
    names.first.click()
    expect(tab.locator("h1 bdi")).to_have_js_property("textContent", ODD_NAME)


def test_named_stretches_outlast_a_refresh_and_come_back_as_a_table(site, tab, tmp_path):
    tab.goto(f"{site.urls[-1]}/device?{urlencode({'name': ODD_NAME})}")
    latest, earlier = tab.locator("#stretches input").all()
    earlier.fill(ODD_LABEL)
    latest.fill("?")
    expect(tab.locator("#named b")).to_have_text([ODD_LABEL])
    latest.fill("rat")
    site.send(ODD_NAME, "??aa", first_age_s=3)
    refresh(tab)
    tab.keyboard.type("tle")
    tab.reload()
    assert [earlier.input_value(), latest.input_value()] == [ODD_LABEL, "rattle"]
    with tab.expect_download() as download:
        tab.get_by_text("Download labels.csv").click()
    download.value.save_as(table := tmp_path / "labels.csv")
    assert table.read_text("utf-8-sig").splitlines()[1].startswith("\"'=1+1")  # and no formula
    named = read_results([site.results], read_labels(table), [site.encoder])["d6"]
    assert named.labels == [ODD_LABEL] * 6 + ["rattle"] * 6  # the second has grown by two
    sent = [site.payloads[answer] for answer in "????a?" + "??????"]
    assert [levels.tobytes() for levels in named.levels] == sent
    tab.get_by_text("Remove").first.click()
    assert [earlier.input_value(), latest.input_value()] == ["", "rattle"]


def test_it_fits_a_phone_and_follows_dark_mode(site, tab):
    tab.set_viewport_size({"width": 340, "height": 700})
    shades = []
    for path, scheme in ("/", "light"), (f"/device?{urlencode({'name': ODD_NAME})}", "dark"):
        tab.emulate_media(color_scheme=scheme)
        tab.goto(site.urls[-1] + path)
        parts = tab.locator("h1, td, tbody th, .tile, .strip, input:visible, button:visible")
        edges = parts.evaluate_all("all => all.map(each => each.getBoundingClientRect().right)")
        assert max(edges) <= 340 == tab.evaluate("document.documentElement.scrollWidth")
        colour = tab.evaluate("getComputedStyle(document.body).backgroundColor")
        shades.append(int(colour[4:].split(",")[0]))
    assert shades[0] > 200 and shades[1] < 50


def test_the_policy_stops_markup_that_got_in(site, tab):
    tab.goto(f"{site.urls[-1]}/?q=stale")
    markup = """<svg onload="document.title = 'ran'"></svg><p id="red" style="color: red">"""
    tab.evaluate("markup => document.body.insertAdjacentHTML('beforeend', markup)", markup)
    tab.evaluate("document.querySelector('body > svg').dispatchEvent(new Event('load'))")
    expect(tab.locator("#red")).not_to_have_css("color", "rgb(255, 0, 0)")
    assert tab.title() == "Fleet · fewbytes"
    assert tab.errors and all("Content Security Policy" in error for error in tab.errors)
    tab.errors.clear()
