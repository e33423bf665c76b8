"""A classifier that says "?", and has learned classes since its devices were flashed."""

import json
import socket
from base64 import b64decode
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from threading import Event
from types import SimpleNamespace

import numpy as np
import pytest

from benchmarks.synthetic import random_fleet
from edge_runtime import spool as spool_module
from edge_runtime.client import Client
from edge_runtime.endpoint import Endpoint
from edge_runtime.link import Link
from edge_runtime.output import print_labels, print_object, print_records
from edge_runtime.pipeline import forward
from edge_runtime.relay import Relay
from edge_runtime.serial_frames import serial_frame
from edge_runtime.spool import Payloads, Spool
from export.server import export_server
from fewbytes.calibration import Calibration
from fewbytes.packet import build_hello, build_packet, parse_reply
from server_runtime.process import server_process
from tests.server_runtime.devices import HTTP, Device, http, metrics, mqtt_device, read_results
from tests.server_runtime.test_lorawan import TIME, TOPICS, uplink
from tests.servers import mosquitto, wait_until
from train.fleet import Fleet
from train.model.architecture import ClassifierSpec

FLASHED = 3
# As the runtime of the first release sends it, byte for byte.
RELEASED_HELLO = b'\x2f\0\0\0\0{"device":"pi","sequence":1798907957079443}'


def fleet_of(classes, encoder=None):
    fleet = random_fleet(16, [(6, 8)], ClassifierSpec(classes, width=32, hidden=16, blocks=1))
    (profile,) = fleet.profiles
    profile = replace(profile, encoder=encoder or profile.encoder)
    later = (f'n"é\n{number}' for number in range(FLASHED, classes))
    return replace(fleet, classes=(*profile.encoder.classes, *later), profiles=(profile,))


@dataclass
class Story:
    """Samples of all four kinds: known or not, and of a flashed class or a later one."""

    old: Fleet
    new: Fleet
    x: np.ndarray
    nearest: list[str]
    labels: list[str]
    told: list[tuple[int, bool]]  # to a device that takes no names: its label, and if it is known
    folder: Path

    def __post_init__(self):
        self.encoder = self.new.profiles[0].encoder
        self.payloads = self.encoder.payloads(self.x)
        self.packet = build_packet(self.encoder.tag, 0, self.payloads.tobytes())

    def check_told(self, *replies):
        assert all(reply[0] == 0 for reply in replies)
        answers = np.concatenate([parse_reply(reply).answers for reply in replies]).tolist()
        assert [(label, level > 0) for label, level in answers] == self.told

    def client(self, link):
        payloads = self.encoder.payloads
        return Client(SimpleNamespace(encoder=self.encoder, payloads=payloads), link)


@pytest.fixture(scope="module")
def story(tmp_path_factory):
    old = fleet_of(FLASHED)
    new = fleet_of(10, encoder := old.profiles[0].encoder)
    x = np.random.default_rng(0).integers(0, 256, (400, 16), np.uint8)
    logits = new.logits(new.profiles[0], encoder.levels(x))
    threshold = float(np.median(best := logits.max(axis=1)))
    gaps = [np.diff(np.sort(part)[:, -2:])[:, 0] for part in (logits, logits[:, :FLASHED])]
    clear = np.flatnonzero(np.min([*gaps, abs(best - threshold)], axis=0) > 1e-3)[:150]
    x, logits, is_known = x[clear], logits[clear], best[clear] > threshold
    is_flashed, nearest = logits.argmax(1) < FLASHED, np.array(new.classes)[logits.argmax(1)]
    assert len(set(zip(is_known, is_flashed, strict=True))) == 4
    told = list(zip(logits[:, :FLASHED].argmax(1), is_known & is_flashed, strict=True))
    new = replace(new, profiles=(replace(new.profiles[0], calibration=Calibration(threshold)),))
    export_server(new, folder := tmp_path_factory.mktemp("relearned") / "server")
    labels = np.where(is_known, nearest, "?").tolist()
    return Story(old, new, x, nearest.tolist(), labels, told, folder)


@pytest.fixture(scope="module")
def site(story):
    results = story.folder.with_name("results.jsonl")
    with (
        mosquitto(story.folder.parent) as broker,
        server_process(story.folder, "--mqtt", broker.url, "--results", results, *HTTP) as server,
    ):
        yield SimpleNamespace(
            broker=broker,
            server=server,
            urls={"tcp": server.url, "mqtt": broker.url},
            results=lambda name: [r for r in read_results(results) if r["device"] == name],
        )


def age_s(result):
    recorded, sampled = (datetime.fromisoformat(result[key]) for key in ("time", "sample_time"))
    return (recorded - sampled).total_seconds()


def test_a_released_device_gets_only_its_own_labels_and_the_results_get_all(story, site):
    with Device(site.server.url) as device:
        device.socket.sendall(RELEASED_HELLO)
        assert device.receive() == b"\0\0"
        story.check_told(device.ask(story.packet))
        device.send(*(story.packet[:4] + payload.tobytes() for payload in story.payloads))
        story.check_told(*(device.receive() for _ in story.payloads))
    with mqtt_device(site.broker, "fewbytes/pi/down") as device:
        device.publish("fewbytes/pi/up", story.packet, 1798907957079443)
        story.check_told(device.receive().payload)
    facts = f"{story.encoder.tag:06x}", story.new.classifier_id
    rows = zip(story.labels, story.nearest, story.payloads, strict=True)
    expected = [(label, label == "?", near, p.tobytes().hex(), *facts) for label, near, p in rows]
    assert expected * 3 == [
        (r["label"], r["confidence"] == 0, r["nearest"], r["payload"], r["tag"], r["classifier"])
        for r in site.results("pi")
    ]


def test_http_and_the_metrics(story, site):
    counter = f"fewbytes_unknown_samples_total/d6/{story.encoder.tag:06x}"
    before, url = metrics(site.server).get(counter, 0), f"{site.server.urls[1]}/classify"
    body = http(f"{url}?device=curl&age=500", story.packet)[1]
    assert body["classifier"] == story.new.classifier_id
    assert [result["label"] for result in body["results"]] == story.labels
    for answer, result in zip(body["results"], site.results("curl"), strict=True):
        assert len(answer) == 4 and answer.items() <= result.items() and 500 <= age_s(result) < 560
    assert metrics(site.server)[counter] - before == story.labels.count("?")
    assert http(f"{url}?age=-1", story.packet)[0] == 400


def test_a_downlink_has_only_flashed_labels_and_a_result_has_the_networks_time(story, site):
    (stem, up, down), results = TOPICS["chirpstack"], story.folder.with_name("uplinks.jsonl")
    options = "--mqtt-format", "chirpstack", "--mqtt-downlinks", "--results", results
    with (
        server_process(story.folder, "--mqtt", site.broker.url, *options),
        mqtt_device(site.broker, f"{stem}/{down}") as network,
    ):
        network.publish(f"{stem}/{up}", uplink("chirpstack", story.packet, 1))
        story.check_told(b64decode(json.loads(network.receive().payload)["data"]))
    found = [(r["label"], r["sample_time"]) for r in read_results(results)]
    assert found == [(label, f"{TIME[:23]}+00:00") for label in story.labels]


@pytest.mark.parametrize("scheme", ["tcp", "mqtt"])
def test_the_runtime_and_the_gateway_print_names_that_they_never_had(story, site, scheme, capsys):
    with Link(Endpoint(site.urls[scheme], "new")) as link, Spool(None) as spool:
        results = story.client(link).results(story.x)
        relay = Relay([story.encoder], spool, link, "port")
        frames = (serial_frame(story.packet[:4] + p.tobytes()) for p in story.payloads)
        answered = list(relay.run([b"".join(frames)]))
    assert [(r.label, r.confidence == 0, r.nearest) for r in results] == [
        (label, label == "?", near) for label, near in zip(story.labels, story.nearest, strict=True)
    ]
    for print_all in (print_labels, print_records, lambda each: print_object(each, {})):
        print_all(answered)
    *lines, whole = capsys.readouterr().out.splitlines()
    plain, records, whole = lines[: len(results)], lines[len(results) :], json.loads(whole)
    assert plain == [json.dumps(label) if "\n" in label else label for label in story.labels]
    assert whole["labels"] == [result["label"] for result in whole["results"]] == story.labels
    assert [result["nearest"] for result in whole["results"]] == story.nearest
    for result, record in zip(whole["results"], records, strict=True):
        assert len(result) == 3 and result.items() <= json.loads(record).items()


@pytest.mark.parametrize("scheme", ["tcp", "mqtt"])
def test_a_spooled_sample_keeps_its_time_whatever_the_clock_does(story, site, scheme, tmp_path):
    clock, name = SimpleNamespace(day=10**9, up=0, CLOCK_MONOTONIC=1), scheme + "😀" * 120
    clock.time, clock.clock_gettime = lambda: clock.day + clock.up, lambda _: clock.up
    with pytest.MonkeyPatch.context() as patch, Link(Endpoint(site.urls[scheme], name)) as link:
        patch.setattr(spool_module, "time", clock)
        with Spool(tmp_path) as spool:
            for row in range(100):  # one sample in 10⁶ s: more digits than fit one hello
                spool.add([Payloads(story.encoder, "-", row, story.payloads[row : row + 1])])
                clock.up += 10**6
                clock.day += 10**8 * (row == 50)  # the board learns the time
        with Spool(tmp_path) as spool:
            assert len(list(forward([], spool, link, bool))) == 100
            assert not spool._scalar("SELECT count(*) FROM times")
    assert [round(age_s(r), -3) for r in site.results(name)] == [*range(10**8, 0, -(10**6))]


def test_a_reload_drops_nothing_and_names_reach_a_device_in_mid_connection(story, tmp_path):
    folder, results, done = tmp_path / "server", tmp_path / "results.jsonl", Event()
    export_server(story.old, folder)
    fleets = {fleet.classifier_id: fleet for fleet in (story.old, story.new)}

    def keep_asking(url):
        with Device(url) as device:
            device.ask(build_hello("pi"))
            while not done.wait(0.01):
                reply = device.ask(story.packet[:64])
                assert reply[0] == 0 and parse_reply(reply).answers["label"].max() < FLASHED

    with (
        server_process(folder, "--results", results) as server,
        Link(Endpoint(server.url, "new")) as link,
        ThreadPoolExecutor() as pool,
        pytest.MonkeyPatch.context() as patch,
    ):
        client, x = story.client(link), story.x[:10]
        before = client.classify(x)
        steady = pool.submit(keep_asking, server.url)
        try:
            wait_until(lambda: '"pi"' in results.read_text())
            patch.delattr(socket, "create_connection")  # so that nobody can connect again
            export_server(story.new, folder)
            wait_until(lambda: client.classify(x) != before)
            assert client.classify(story.x) == story.labels
        finally:
            done.set()
        steady.result()
    recorded = read_results(results)
    assert {result["classifier"] for result in recorded} == fleets.keys()
    for name, fleet in fleets.items():
        own = {(r["payload"], r["nearest"]) for r in recorded if r["classifier"] == name}
        levels = np.array([list(bytes.fromhex(payload)) for payload, _ in own])
        nearest = fleet.answers(fleet.profiles[0], levels).nearest
        assert [fleet.classes[label] for label in nearest] == [label for _, label in own]
