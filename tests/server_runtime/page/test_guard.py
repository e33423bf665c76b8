from base64 import b64encode

import pytest

from fewbytes.errors import UserError
from server_runtime.process import server_process
from server_runtime.tokens import digest, issue_token
from tests.server_runtime.devices import HTTP, client_tls, http
from tests.servers import wait_until


def basic(token):
    return {"Authorization": f"Basic {b64encode(f'ana:{token}'.encode()).decode()}"}


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def statuses(server, headers=(), tls=None):
    paths = "/", "/device?name=pump-7"
    return {http(server.urls[-1] + path, headers=headers, tls=tls)[0] for path in paths}


def test_with_no_credentials_the_page_is_for_this_machine_alone(server, export):
    url = server.urls[-1]
    assert http(f"{url}/classify?device=pump-7", export.case().packet)[0] == 200
    for host in "localhost", "[::1]:7462":
        assert statuses(server, {"Host": host}) == {200}
    for host in "rebound.example:7462", "localhost.example", "127.0.0.1.example":
        assert statuses(server, {"Host": host}) == {403}
    for header in "Forwarded", "X-Forwarded-For":
        assert statuses(server, {header: "192.0.2.1"}) == {403}
    assert "pump-7" not in http(url, headers={"Host": "rebound.example"})[1]
    assert http(f"{url}/", b"anything")[0] in (404, 405)


def test_a_server_with_tokens_is_closed_even_on_loopback(export, tmp_path):
    """A proxy on the same machine need not show itself."""
    token = issue_token(tmp_path / "tokens", "pump-7")
    with server_process(export.folder, *HTTP, "--tokens", tmp_path / "tokens") as server:
        assert statuses(server) == statuses(server, bearer(token)) == {403}
        assert "--operators" in http(server.urls[-1])[1]
    same = "--tokens", tmp_path / "tokens", "--operators", tmp_path / "tokens"
    with (
        pytest.raises(UserError, match="another file"),
        server_process(export.folder, *HTTP, *same),
    ):
        pass


def test_only_an_operators_token_opens_it(export, certificates, tmp_path):
    tokens, operators = tmp_path / "tokens", tmp_path / "operators"
    device, operator = issue_token(tokens, "pump-7"), issue_token(operators, "ana")
    with operators.open("a") as file:  # by mistake
        file.write(f"{digest(device)}  pump-7\n")
    options = ["--listen", "https://127.0.0.1:0", "--tokens", tokens, "--operators", operators]
    options += ["--cert", certificates.server_cert, "--key", certificates.server_key]
    tls = client_tls(certificates, identify=True)
    with server_process(export.folder, *options, "--client-ca", certificates.ca) as server:
        classify, packet = f"{server.urls[-1]}/classify", export.case().packet
        assert http(classify, packet, bearer(device), tls)[0] == 200
        assert http(classify, packet, bearer(operator), tls)[0] == 401
        for headers in {}, basic(device), bearer(device), basic(""), {"Authorization": "Basic é"}:
            assert statuses(server, headers, tls) == {401}
        assert statuses(server, basic(operator), tls) == {200}
        assert statuses(server, bearer(operator) | {"Host": "fleet.example"}, tls) == {200}
        operators.write_text("")
        wait_until(lambda: statuses(server, basic(operator), tls) == {401})
