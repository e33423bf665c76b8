import shutil
import ssl
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from fewbytes.address import PORTS, parse_address
from fewbytes.errors import UserError
from fewbytes.packet import Status, build_hello, parse_reply
from server_runtime.access import hosts_to_bind
from server_runtime.process import server_process
from server_runtime.settings import Settings
from server_runtime.tokens import digest, issue_token, read_tokens
from tests.server_runtime.devices import HTTP, Device, client_tls, http, read_results
from tests.server_runtime.test_http import post, responses
from tests.servers import make_certificates, wait_until

TLS = ("--listen", "tls://127.0.0.1:0")


def identity(certificates):
    return "--cert", certificates.server_cert, "--key", certificates.server_key


@pytest.mark.parametrize("host", ["0.0.0.0", "0", "[::]", "192.0.2.1"])
@pytest.mark.parametrize("scheme", ["tcp", "tls", "http", "https"])
def test_only_loopback_may_go_unguarded(scheme, host):
    """The check alone, which binds nothing."""
    address, file = parse_address(f"{scheme}://{host}", PORTS), Path("unread")
    listen = (address, parse_address("tls://127.0.0.1"))
    with pytest.raises(UserError, match="needs --tokens"):
        hosts_to_bind(address, Settings(listen=listen, cert=file))
    assert hosts_to_bind(address, Settings(listen=listen, cert=file, tokens=file))
    with_certificates = Settings(listen=listen, cert=file, client_ca=file)
    if address.is_tls:
        assert hosts_to_bind(address, with_certificates)
    else:
        with pytest.raises(UserError, match="needs --tokens"):
            hosts_to_bind(address, with_certificates)


def test_the_command_checks_its_addresses_first(tmp_path):
    """With no export to load, it could not get as far as binding even if the check were gone."""
    with (
        pytest.raises(UserError, match="needs --tokens"),
        server_process(tmp_path, "--listen", "tcp://0.0.0.0:0"),
    ):
        pass


def test_tokens_admit_only_their_own_device_and_can_be_issued_and_revoked(export, tmp_path):
    tokens, case = tmp_path / "tokens.txt", export.case()
    command = [sys.executable, "-m", "server_runtime.tokens", "pump", "--tokens", tokens]
    token = subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
    assert token not in tokens.read_text() and tokens.stat().st_mode & 0o077 == 0

    with server_process(export.folder, "--tokens", tokens, *HTTP) as server:

        def greet(*hello):
            with Device(server.url) as device:
                return device.status(build_hello(*hello))

        for first in [
            case.packet,
            build_hello("pump"),
            build_hello("pump", "guess"),
            build_hello("pump", digest(token)),
            build_hello("fan", token),
            b"\0\0\0\0not JSON",
        ]:
            with Device(server.url) as device:
                device.send(first, case.packet)
                assert parse_reply(device.receive()).status is Status.UNAUTHORISED
                assert device.receive() is None
        with Device(server.url) as device:
            device.socket.sendall(b"\xff\x7f" + bytes(2000))  # too long to be a hello
            assert parse_reply(device.receive()).status is Status.UNAUTHORISED

        for path, body in [("classify", case.packet), ("profiles", None), ("metrics", None)]:
            url = f"{server.urls[1]}/{path}"
            assert http(url, body)[0] == http(url, body, {"Authorization": "Bearer é"})[0] == 401
            assert http(url, body, {"Authorization": f"Bearer {token}"})[0] == 200
        assert http(f"{server.urls[1]}/health")[0] == 200

        with Device(server.url) as pump, Device(server.urls[1]) as kept:
            request, got = (
                post(case.packet, headers=f"Authorization: Bearer {token}\r\n"),
                responses(kept),
            )
            kept.socket.sendall(request)
            assert next(got)[0] == 200
            assert pump.status(build_hello("pump", token)) is Status.OK
            fan = issue_token(tokens, "fan")
            wait_until(lambda: greet("fan", fan) is Status.OK)
            case.check(pump.ask(case.packet))
            tokens.write_text(f"{digest(fan)}  fan\n")
            assert pump.receive() is None
            kept.socket.sendall(request)
            assert next(got)[0] == 401
        assert greet("pump", token) is Status.UNAUTHORISED
        tokens.write_text("damaged")
        wait_until(lambda: "Line 1" in server.log.read_text())
        assert (greet("fan", fan), greet("fan")) == (Status.OK, Status.UNAUTHORISED)
        assert token not in server.log.read_text()


def test_a_token_file_as_an_editor_saves_it(tmp_path):
    path = tmp_path / "tokens.txt"
    path.write_bytes(f"\ufeff# north\r\n\r\n{digest('a').upper()}\tPumpe #7 süd ".encode())
    token = issue_token(path, "fan")
    assert read_tokens(path) == {digest("a"): "Pumpe #7 süd", digest(token): "fan"}
    with pytest.raises(UserError, match="cannot name a device"):
        issue_token(path, f"fan\n{digest('b')} intruder")
    path.write_text("someone's notes")
    with pytest.raises(UserError, match="Line 1"):
        issue_token(path, "fan")
    assert path.read_text() == "someone's notes"


def test_client_certificates_admit_and_name_a_device(export, certificates, tmp_path):
    results, case = tmp_path / "results.jsonl", export.case(samples=2000)
    options = *TLS, "--listen", "https://127.0.0.1:0", "--client-ca", certificates.ca
    stranger, other = client_tls(certificates), make_certificates(tmp_path)
    stranger.load_cert_chain(other.client_cert, other.client_key)
    known = client_tls(certificates, identify=True)
    with server_process(
        export.folder, *options, *identity(certificates), "--results", results
    ) as server:
        for tls in (None, client_tls(certificates), stranger):
            reply = None
            with suppress(OSError), Device(server.urls[1], tls) as device:
                reply = device.ask(case.packet)
            assert reply is None or reply[0] != Status.OK
        with Device(server.urls[1], known) as device:
            assert device.status(build_hello("someone else")) is Status.OK
            device.send(*[case.packet] * 3)
            for _ in range(3):
                case.check(device.receive())
        assert http(f"{server.urls[2]}/classify", case.packet, tls=known)[0] == 200
        assert "Traceback" not in server.log.read_text()
    assert [result["device"] for result in read_results(results)] == ["pump-7"] * 8000


def test_a_renewed_certificate_is_taken_without_a_restart(export, certificates, tmp_path):
    live, case = make_certificates(tmp_path), export.case()
    with (
        server_process(export.folder, *TLS, *identity(live)) as server,
        Device(server.urls[1], client_tls(live)) as connected,
    ):

        def is_renewed():
            with suppress(ssl.SSLError), Device(server.urls[1], client_tls(certificates)) as device:
                return device.status(case.packet) is Status.OK

        shutil.copy(certificates.server_cert, live.server_cert)
        wait_until(lambda: "unencrypted key" in server.log.read_text())
        assert not is_renewed()
        shutil.copy(certificates.server_key, live.server_key)
        wait_until(is_renewed)
        case.check(connected.ask(case.packet))
