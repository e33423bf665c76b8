from dataclasses import replace

import pytest
import uvloop

from benchmarks.serving.race import own_lanes
from benchmarks.serving.soak import soak
from fewbytes.errors import UserError
from server_runtime.benchmark.load import drive, exchanges, staggered
from server_runtime.model import load_model
from tests.servers import wait_until


@pytest.fixture(scope="module")
def model(export):
    return load_model(export.folder)


@pytest.mark.parametrize(("connections", "samples"), [(1000, 1), (64, 300)])
def test_a_sound_server_passes(server, model, connections, samples):
    scripts = staggered([exchanges(model, each, samples) for each in model.profiles], connections)

    def timed_report():
        report = uvloop.run(drive(server.url, scripts, 0.2))
        assert report.right >= report.connections and (report.wrong, report.lost) == (0, 0)
        return report.requests and report  # a busy machine may time no reply in so short a run

    report = wait_until(timed_report)
    assert report.requests <= report.right and 0 < report.p50_ms <= report.p99_ms


def test_the_race_checks_the_answers_over_http_too(server, model):
    lane = own_lanes(server, model)[1]
    assert lane.run(4, 1)[0].right >= 4
    lane.script = [replace(each, reply=each.reply[:-3] + b"\xff\0\0") for each in lane.script]
    with pytest.raises(UserError, match="did not answer every request rightly"):
        lane.run(1, 0.05)


def test_a_fixed_rate_sends_just_what_is_due(server, model):
    scripts = [exchanges(model, profile) for profile in model.profiles]
    report = uvloop.run(drive(server.url, scripts, 0.2, rate=500, warm_up_s=0.1))
    assert (report.right, report.wrong, report.lost) == (150, 0, 0)


@pytest.mark.parametrize("byte", [1, 3, 4], ids=["sequence", "label", "confidence"])
def test_a_wrong_answer_is_noticed(server, model, byte):
    right = exchanges(model, model.profiles[0])[0]
    reply = bytearray(right.reply)
    reply[byte] ^= 8
    report = uvloop.run(drive(server.url, [[replace(right, reply=bytes(reply))]], 0.05))
    assert report.wrong > 0 and report.right == 0


def test_a_lost_answer_is_noticed(server, model):
    right = exchanges(model, model.profiles[0])[0]
    closes = replace(right, request=b"\xff\xff\xff")
    assert uvloop.run(drive(server.url, [[closes, right]], 0.05, rate=100)).lost > 0


def test_the_soak_reaches_every_device(export):
    report, resident_mb = uvloop.run(soak(export.folder, devices=200, rate=500, seconds=0.6))
    assert (report.connections, report.wrong, report.lost) == (200, 0, 0)
    assert report.right >= 200 and min(resident_mb) > 0
