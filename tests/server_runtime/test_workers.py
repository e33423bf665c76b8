import json
import re
import signal
from contextlib import ExitStack

import psutil
import pytest

from fewbytes.errors import UserError
from fewbytes.packet import Status, build_hello
from server_runtime.process import server_process
from tests.server_runtime.devices import (
    HTTP,
    SHAPES,
    Device,
    http,
    make_export,
    metrics,
    mqtt_device,
    read_results,
)
from tests.servers import mosquitto, wait_until

DEVICES = 40  # so that all land on one of two processes only once in 500 billion runs


def test_two_processes_are_one_server(tmp_path):
    export, results = make_export(tmp_path / "server"), tmp_path / "results.jsonl"
    case, names = export.case(samples=3), [f"pump-{number}" for number in range(DEVICES)]
    with ExitStack() as stack:
        broker = stack.enter_context(mosquitto(tmp_path))
        reader = stack.enter_context(mqtt_device(broker, "labels"))
        options = "--mqtt", broker.url, "--mqtt-results-topic", "labels", "--results", results
        server = stack.enter_context(server_process(export.folder, "--workers", 2, *options, *HTTP))
        (worker,) = psutil.Process(server.process.pid).children()
        idle_files, web = worker.num_fds(), server.urls[1]
        devices = [stack.enter_context(Device(server.url)) for _ in names]
        for device, name in zip(devices, names, strict=True):
            device.ask(build_hello(name))
            case.check(device.ask(case.packet))
        assert 0 < worker.num_fds() - idle_files < DEVICES
        published = [json.loads(reader.receive().payload) for _ in range(3 * DEVICES)]
        assert published == read_results(results)
        assert [result["device"] for result in published[::3]] == names

        expected = {"requests_total": DEVICES, "connections": DEVICES, "profiles": 3}
        expected["batch_samples_bucket/4.0"] = DEVICES
        for name in names:  # each request comes to either process
            assert http(f"{web}/device?name={name}")[0] == 200
            counts = metrics(server)
            assert {key: counts[f"fewbytes_{key}"] for key in expected} == expected
            assert http(f"{web}/", headers={"Host": "example.com"})[0] == 403

        added = make_export(export.folder, shapes=[*SHAPES, (9, 8)]).case(profile="d9")
        wait_until(lambda: {device.status(added.packet) for device in devices} == {Status.OK})
        with (
            pytest.raises(UserError, match="already in use"),
            server_process(export.folder, "--workers", 2, "--listen", server.url),
        ):
            pass

        broker.process.kill()
        assert {device.status(case.packet) for device in devices} == {Status.OVERLOADED}
        assert all(http(f"{web}/health")[1]["faults"] == ["broker", "batches"] for _ in range(8))
        for device in devices:
            device.send(case.packet)
        server.process.terminate()
        assert all(len(list(iter(device.receive, None))) == 1 for device in devices)
        assert server.process.wait(30) == 0 and not worker.is_running()
        assert "Traceback" not in server.log.read_text()


@pytest.mark.parametrize("victim", ["first", "worker"])
def test_neither_process_outlives_the_other(export, victim):
    with server_process(export.folder, "--workers", 2) as server:
        (worker,) = psutil.Process(server.process.pid).children()
        (server.process if victim == "first" else worker).send_signal(signal.SIGKILL)
        status = server.process.wait(30)

        def has_ended():
            try:
                return worker.status() == psutil.STATUS_ZOMBIE
            except psutil.NoSuchProcess:
                return True

        wait_until(has_ended)
        if victim == "worker":
            assert status == 2 and re.search("worker ended with status -9", server.log.read_text())
