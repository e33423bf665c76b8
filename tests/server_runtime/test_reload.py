import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest

from fewbytes.errors import UserError
from fewbytes.packet import Status
from server_runtime.catalog import Catalog
from server_runtime.process import server_process
from server_runtime.watch import Watch
from tests.server_runtime.devices import HTTP, SHAPES, Device, make_export, metrics
from tests.servers import wait_until


def test_exports_come_and_go_while_a_device_loses_no_request(tmp_path):
    old, done = make_export(tmp_path / "models" / "old"), Event()
    case = old.case()

    def keep_asking(url):
        with Device(url) as device:
            while not done.wait(0.001):
                case.check(device.ask(case.packet))

    with (
        server_process(tmp_path / "models", *HTTP) as server,
        Device(server.url) as device,
        ThreadPoolExecutor() as pool,
    ):

        def wait_for(case, status=Status.OK):
            wait_until(lambda: device.status(case.packet) is status)
            if status is Status.OK:
                case.check(device.ask(case.packet))

        steady = pool.submit(keep_asking, server.url)
        try:
            wait_for(make_export(old.folder, shapes=[*SHAPES, (9, 8)]).case(profile="d9"))
            new = make_export(tmp_path / "models" / "new", seed=1)
            wait_for(new.case())

            (old.folder / "classifier.onnx").write_bytes(b"damaged")
            wait_until(lambda: metrics(server)["fewbytes_failed_loads_total"])
            assert "classifier.onnx is truncated or altered" in server.log.read_text()

            retrained = make_export(new.folder, seed=2)
            wait_for(retrained.case())
            wait_for(new.case(), Status.UNKNOWN_TAG)
            shutil.rmtree(new.folder)
            wait_for(retrained.case(), Status.UNKNOWN_TAG)
        finally:
            done.set()
        steady.result()


def test_colliding_tags_are_refused_at_the_start(export, tmp_path):
    shutil.copytree(export.folder, tmp_path / "copy")
    with (
        pytest.raises(UserError, match=r"d4 in .*copy and profile d4 in .* share the tag"),
        server_process(export.folder, "--model", tmp_path / "copy"),
    ):
        pass


def test_a_collision_keeps_what_is_in_service_until_it_is_gone(tmp_path, caplog):
    live = make_export(tmp_path / "b")
    catalog, tag = Catalog([tmp_path]), live.case().packet[:3]
    catalog.load()
    route = catalog.routes[tag]

    shutil.copytree(live.folder, tmp_path / "a")
    other = make_export(tmp_path / "c", seed=2)
    catalog.load()
    assert catalog.routes[tag].model is route.model and "share the tag" in caplog.text
    assert other.case().packet[:3] in catalog.routes

    retrained = make_export(live.folder, seed=1)
    catalog.load()
    assert catalog.routes[tag].folder == tmp_path / "a"
    assert catalog.routes[retrained.case().packet[:3]].folder == tmp_path / "b"


def test_each_tag_that_ends_is_logged(tmp_path, caplog):
    catalog = Catalog([make_export(tmp_path / "server").folder])
    catalog.load()
    before = set(catalog.routes)
    make_export(tmp_path / "server", shapes=SHAPES[:1])
    catalog.load()
    named = re.findall(r"No longer serving tag (\w+)", caplog.text)
    assert len(named) == 2 and set(map(bytes.fromhex, named)) == before - set(catalog.routes)


def test_an_export_that_vanishes_stays_in_service(tmp_path):
    catalog = Catalog([make_export(tmp_path / "server").folder])
    catalog.load()
    routes = set(catalog.routes)
    shutil.rmtree(tmp_path / "server")
    catalog.load()
    assert set(catalog.routes) == routes and catalog.failed_loads == 1


def test_a_file_is_not_loaded_half_saved(tmp_path):
    path, loaded = tmp_path / "file", []
    path.write_text("old")
    watch = Watch(lambda: [path], lambda: loaded.append(path.read_text()))
    for text in ("", "newer"):
        path.write_text(text)
        watch.poll()
    watch.poll()
    watch.poll()
    assert loaded == ["old", "newer"]
