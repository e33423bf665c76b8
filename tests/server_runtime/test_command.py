import logging
import subprocess
import sys

import pytest

from fewbytes.cli import run
from server_runtime.__main__ import main
from server_runtime.process import server_process


def refusal(*arguments, cwd):
    command = [sys.executable, "-m", "server_runtime", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, cwd=cwd, timeout=60)
    assert (done.returncode, done.stdout) == (2, "") and "Traceback" not in done.stderr
    return done.stderr.splitlines()[-1]


@pytest.mark.parametrize(
    ("arguments", "cure"),
    [
        ("", "python -m export.server"),
        ("--listen 7461", "tcp://HOST:PORT"),
        ("--listen tls://127.0.0.1:0", "--cert"),
        ("--listen tls://127.0.0.1:0 --cert nothing.pem", "PEM files"),
        ("--cert cert.pem", "--listen tls://"),
        ("--tokens nothing.txt", "python -m server_runtime.tokens"),
        ("--mqtt-results-topic labels", "--mqtt."),
        ("--mqtt mqtt://me:hunter2@127.0.0.1:0", "file or the environment"),
        ("--mqtt mqtt://127.0.0.1:0 --mqtt-ca ca.pem", "mqtts://"),
        ("--mqtt mqtt://127.0.0.1:0 --mqtt-format chirpstack", "--results"),
        ("--mqtt mqtt://127.0.0.1:0 --mqtt-format chirpstack --mqtt-lorawan-port 0", "1 to 255"),
        ("--mqtt mqtt://127.0.0.1:0 --mqtt-client-id=", "printable"),
        ("--mqtt mqtt://127.0.0.1:0 --mqtt-session-expiry 60", "chirpstack"),
        ("--mqtt mqtt://127.0.0.1:0 --mqtt-format chirpstack --mqtt-session-expiry=-1", "from 0"),
        ("--workers 0", "from 1 to"),
        ("--workers 2 --mqtt mqtt://127.0.0.1:0", "more servers"),
        ("--operators operators.txt", "--listen http://"),
        ("--idle-timeout nan", "above zero"),
    ],
)
def test_a_mistake_gets_one_sentence_with_its_cure(tmp_path, monkeypatch, capsys, arguments, cure):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["server_runtime", *arguments.split()])
    monkeypatch.setattr(logging, "basicConfig", lambda **_: None)
    with pytest.raises(SystemExit) as ending:
        run(main)
    out, err = capsys.readouterr()
    said = err.splitlines()[-1]
    assert (ending.value.code, out) == (2, "")
    assert said.startswith("error: ") and cure in said and "hunter2" not in said


@pytest.mark.parametrize(
    ("arguments", "cure"),
    [("--mqtt mqtt://127.0.0.1:0", "give its port"), ("--results .", "can be written")],
)
def test_a_mistake_that_shows_once_the_export_is_loaded(export, tmp_path, arguments, cure):
    sound = "--model", export.folder, "--listen", "tcp://127.0.0.1:0"
    assert cure in refusal(*sound, *arguments.split(), cwd=tmp_path)


def test_a_port_that_is_taken(export, server, tmp_path):
    said = refusal("--model", export.folder, "--listen", server.url, cwd=tmp_path)
    assert "already in use" in said and "another --listen" in said


def test_it_names_its_back_end_and_the_next_command_and_ends_with_its_parent(export):
    with server_process(export.folder, "--backend", "onnxruntime") as server:
        server.process.stdin.close()
        assert server.process.wait(30) == 0
        said = server.log.read_text()
    assert "on onnxruntime" in said and f"--server {server.url}" in said
