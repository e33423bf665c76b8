from dataclasses import replace
from xml.etree import ElementTree

from harness.report import write_cost_plot
from harness.report.costs import cost_plots, duels_of
from tests.harness.made_up import made_up_measurement
from tests.harness.test_report import SMALL, page_of
from train.baselines.result import Baseline


def test_the_report_says_where_each_side_wins(tmp_path):
    measurement = made_up_measurement(SMALL, [range(150), range(60), range(15), range(3)])
    assert "device's cost" not in page_of(SMALL, tmp_path, measurement).source
    networks = [
        Baseline("on-device", name, 1, wrong, 300, wrong / 3, size, size, "", 3 * size)
        for name, wrong, size in (("d1", 66, 60), ("d2", 69, 130), ("d6", 45, 400))
    ]
    profiles = [replace(p, flash_bytes=72 * p.d) for p in measurement.profiles]
    measurement = replace(measurement, profiles=profiles, baselines=networks)
    page = page_of(SMALL, tmp_path, measurement).source
    assert "fewbytes has clearly less error in the flash of d6 (432 bytes)." in page
    assert "The network has clearly less error in the flash of d1 (" in page
    assert "cannot tell the two apart in the flash of d2 (" in page

    duels = duels_of(SMALL, measurement)
    for plot in cost_plots(duels):
        ours, network = plot.series
        assert [point.label for point in ours.line] == ["d1", "d2", "d6"]
        assert [point.label for point in network.line] == ["d1", "d6"]
        assert all(0 < point.x < 100 for point in ours.points + network.points)
    write_cost_plot(tmp_path / "costs.svg", duels, title="a & b")
    texts = set(ElementTree.parse(tmp_path / "costs.svg").getroot().itertext())
    assert {"Bytes of flash", "Cortex-M4 instructions"} <= texts
