import base64
import io
import re
from dataclasses import replace
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from fewbytes.schema import Schema
from harness.radios import RADIOS
from harness.report import write_plot, write_report
from harness.report.classes import confusion
from harness.report.plot import error_plot
from harness.report.weights import draw_weights
from tests.harness.made_up import front_ends, made_up_fleet, made_up_measurement
from train.baselines.result import METHODS, Baseline

SMALL = made_up_fleet(d=(1, 2, 6, None), samples=300)


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.texts = set(), [], []
        self.source = path.read_text(encoding="utf-8")
        self.feed(self.source)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes += attributes

    def handle_data(self, text):
        if self.lasttag != "style" and text.strip():
            self.texts.append(text.strip())


def page_of(fleet, tmp_path, measurement=None, **options):
    wrong = [range(len(fleet.test) // (2 + n)) for n in range(len(fleet.profiles))]
    measurement = measurement or made_up_measurement(fleet, wrong)
    write_report(tmp_path / "report.html", fleet, measurement, **options)
    return Page(tmp_path / "report.html")


def opacity(url):
    image = Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2])))
    return np.asarray(image.convert("RGBA"))[..., 3]


def test_opens_with_the_answer_and_loads_nothing(tmp_path):
    page = page_of(SMALL, tmp_path)
    assert page.texts[1:3] == ["How many bytes should my device send?", "Send 6 bytes"]
    assert "modelled" in page.texts and "script" not in page.tags
    addresses = [value for name, value in page.attributes if name in ("src", "href")]
    assert len(addresses) == 1 + (1 + 2 + 6)  # the icon and the rows of W: no sample
    assert all(address.startswith("data:") for address in addresses)
    assert not re.search(r"url\(|@import|https?:", page.source)
    assert [path.name for path in tmp_path.iterdir()] == ["report.html"]


def test_nothing_about_a_radio_is_called_measured(tmp_path):
    measurement = replace(made_up_measurement(SMALL, [range(30)] * 4), radio=RADIOS["au915-sf9"])
    sections = page_of(SMALL, tmp_path, measurement).source.split("<section>")[1:]
    (radio,) = (section for section in sections if "LoRaWAN" in section)
    assert "Latency on LoRaWAN AU915, SF9" in radio and "10 downlinks a day" in radio
    assert ">modelled<" in radio and "measured" not in radio.lower()


def test_names_stay_text(tmp_path):
    names = ("<b>Tom & Jerry</b>", '" hidden="', "</style><marquee>", "{{ 7 * 7 }}", "größe 熊")
    reading = Schema(width=5, header=names)
    page = page_of(made_up_fleet((5,), names, reading=reading), tmp_path, title="<marquee>")
    assert set(names) <= set(page.texts)
    assert "marquee" not in page.tags and "hidden" not in dict(page.attributes)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"classes": 1000, "d": range(1, 101), "samples": 3000}, "8 of 100 profiles"),
        ({"shape": (224, 224, 3), "d": (4, 16), "samples": 12}, "224x224x3, scaled down"),
        ({"shape": (125, 3), "reading": Schema(window=125)}, "3 channels from top to bottom"),
        ({"shape": (512,), "spectrum": True}, "bands of the spectrum"),
        ({"shape": (1,), "classes": 2, "d": (1,), "samples": 1}, "No other projection"),
        ({"d": (None,)}, "Send 64 bytes"),
    ],
)
def test_stays_small_for_any_fleet(settings, words, tmp_path):
    page = page_of(made_up_fleet(**settings), tmp_path)
    assert words in page.source and len(page.source) < 450_000
    assert not re.search(r"\b(nan|inf|None)\b", " ".join(page.texts))


def test_a_row_of_w_is_drawn_the_right_way_up():
    weights = np.zeros((1, 6, 10), np.int8)
    weights[0, 1, 7] = 127
    rows = draw_weights(weights.reshape(1, -1), made_up_fleet((6, 10)).preparation)
    assert np.argwhere(opacity(rows.pictures[0])).tolist() == [[1, 7]]
    window = made_up_fleet((6, 10), reading=Schema(window=6)).preparation
    strip = draw_weights(weights.reshape(1, -1), window).pictures[0]
    assert np.argwhere(opacity(strip)).tolist() == [[7, 1]]


@pytest.mark.parametrize(
    ("name", "weight", "size", "pixel"),
    [
        ("fixed_filters", 4 * 5 + 1, (4, 6 + 2), [1, 5]),  # the sixth filter's second threshold
        ("learned_filters", 3 * 8, (8, 3 + 1), [7, 3]),  # the first filter's maximum
        ("relative", 1, (2 * 15, 3), [29, 0]),  # the second channel's lowest band, at first
    ],
)
def test_w_is_drawn_in_the_shape_of_the_front_end_s_output(name, weight, size, pixel):
    preparation = made_up_fleet(**front_ends(name)).preparation
    weights = 127 * np.eye(preparation.m, dtype=np.int8)[[weight]]
    drawn = opacity(draw_weights(weights, preparation).pictures[0])
    assert (drawn.shape, np.argwhere(drawn).tolist()) == (size, [pixel])


def test_behind_a_front_end_nothing_is_called_the_whole_sample(tmp_path):
    fleet = made_up_fleet(d=(2, None), **front_ends("spectrum"))
    baselines = [Baseline("zlib", None, 20, 3, 60, 5.0, None, None, "")]
    measurement = replace(made_up_measurement(fleet, [range(30)] * 2), baselines=baselines)
    texts = page_of(fleet, tmp_path, measurement).texts
    assert "Front end's output, zlib" in texts and "Whole sample" not in " ".join(texts)


def test_the_confusion_matrix_has_the_truth_in_its_rows():
    truth, served = np.array([0, 0, 0, 1, 1]), np.array([0, 2, 2, 1, 1], np.uint16)
    few = confusion(truth, served, ("a", "b", "c"))
    assert few.counts == [[1, 0, 2], [0, 2, 0], [0, 0, 0]]
    assert [(c.name, c.wrong, c.taken_for) for c in few.worst] == [("a", 2, "c"), ("b", 0, None)]
    many = confusion(truth, served, tuple(map(str, range(50))))
    assert np.argwhere(opacity(many.picture)).tolist() == [[0, 0], [0, 2], [1, 1]]


@given(st.lists(st.integers(0, 300), min_size=4, max_size=4), st.none() | st.floats(0, 100))
def test_every_point_lies_inside_the_plot_and_inside_its_interval(wrong, limit):
    plot = error_plot(made_up_measurement(SMALL, map(range, wrong)), None, limit)
    points = sorted((p for series in plot.series for p in series.points), key=lambda p: p.x)
    assert [point.label for point in points] == ["d1", "d2", "d6", "raw"]
    assert all(0 < p.x < 100 and 0 <= p.high <= p.y <= p.low <= 100 for p in points)
    assert np.argsort([-p.y for p in points], stable=True).tolist() == sorted(
        range(4), key=wrong.__getitem__
    )


def test_no_tick_stands_on_a_tighter_scale_than_the_axis_names():
    plot = error_plot(made_up_measurement(made_up_fleet(d=(4, 10)), [[], []]), None, None)
    assert (plot.x_scale, {tick.text for tick in plot.x_ticks}) == ("logarithmic", {"4", "8", "10"})


def test_baselines_are_shown_also_where_they_win(tmp_path):
    baselines = [Baseline(method, "d1", 1, 3, 300, 1.0, 10, 10, "a & b") for method in METHODS]
    measurement = replace(made_up_measurement(SMALL, [range(30)] * 4), baselines=baselines)
    texts = page_of(SMALL, tmp_path, measurement).texts
    assert texts.count("1.00% ▾") == len(METHODS)
    assert texts[3].endswith("does better, with 1.00% at 1 byte.")
    close = [replace(baselines[0], wrong=31, error_percent=10.3)]
    larger = made_up_measurement(SMALL, [range(99), *[range(30)] * 3])
    assert "comes close" in page_of(SMALL, tmp_path, replace(larger, baselines=close)).texts[3]
    write_plot(tmp_path / "plot.svg", measurement, title="<faces>")
    texts = set(ElementTree.parse(tmp_path / "plot.svg").getroot().itertext())
    assert {"Error against bytes: <faces>", "Whole sample, JPEG", "d6"} <= texts
