import asyncio
import fcntl
import os
import resource
from datetime import UTC, datetime
from pathlib import Path

import pytest

from fewbytes.errors import UserError
from fewbytes.packet import Status, build_hello, parse_reply
from server_runtime.process import server_process
from server_runtime.results import ResultsFile
from tests.server_runtime.devices import HTTP, Device, http, metrics, read_results
from tests.servers import wait_until


def test_results_are_there_before_the_reply_and_survive_rotation(export, tmp_path):
    path, name, begun = tmp_path / "new" / "results.jsonl", 'a"\\é', datetime.now(UTC)
    cases = {number: export.case(number, samples=2) for number in range(1000, 1300)}
    with server_process(export.folder, "--results", path) as server, Device(server.url) as device:
        device.send(build_hello(name, sequence=1000), *(case.packet for case in cases.values()))
        replies = [parse_reply(device.receive()) for _ in range(301)]
        results = read_results(path.rename(tmp_path / "rotated"))
        device.send(build_hello("fan", sequence=2**60), b"refused", export.case(0).packet)
        assert [device.receive()[0] for _ in range(3)] == [0, Status.UNKNOWN_TAG, 0]
    assert [(r["device"], r["sequence"], r["sample"], r["label"]) for r in results] == [
        (name, number, sample, str(label))
        for number, case in cases.items()
        for sample, label in enumerate(case.labels)
    ]
    assert round(results[-1]["confidence"] * 255) == replies[-1].answers["confidence"][-1]
    assert abs(datetime.fromisoformat(results[0]["time"]) - begun).total_seconds() < 300
    assert [(r["device"], r["sequence"]) for r in read_results(path)] == [("fan", 2**60)]


def test_a_packet_whose_results_do_not_fit_is_refused_and_leaves_no_half_line(export, tmp_path):
    path, small, large = tmp_path / "results.jsonl", export.case(0), export.case(1, samples=500)
    with (
        server_process(export.folder, "--results", path, *HTTP) as server,
        Device(server.url) as device,
    ):
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (10_000, 10_000))
        small.check(device.ask(small.packet))
        assert device.status(large.packet) is Status.OVERLOADED
        assert http(f"{server.urls[1]}/health")[0] == 503
        small.check(device.ask(small.packet))
    assert len(read_results(path)) == 2


def test_a_file_that_is_stuck_holds_back_its_replies_but_not_the_server(export, tmp_path):
    path, case = tmp_path / "results.jsonl", export.case()
    with (
        server_process(export.folder, "--results", path, *HTTP) as server,
        Device(server.url) as device,
    ):
        with path.open() as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            device.send(case.packet)
            wait_until(lambda: metrics(server)["fewbytes_batch_samples_count"])
            assert metrics(server)["fewbytes_requests_total"] == 0  # classified, and not answered
        case.check(device.receive())


def test_a_device_file_takes_results_with_no_sync():
    assert asyncio.run(ResultsFile(Path(os.devnull)).record(["[]"])) is None


def test_a_pipe_is_refused(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(UserError, match="tail -F"):
        ResultsFile(tmp_path / "pipe")


@pytest.mark.parametrize(
    ("found", "kept"),
    [
        ('{}\n{"device":"pump","sequ', "{}\n"),
        ('{"dev', ""),
        ('{"device":"pump"}', '{"device":"pump"}\n'),
        ("a note", "a note\n"),
    ],
)
def test_only_a_half_written_result_is_cut_off(tmp_path, found, kept):
    (path := tmp_path / "results.jsonl").write_text(found)
    asyncio.run(ResultsFile(path).record(["[]"]))
    assert path.read_text() == f"{kept}[]\n"
