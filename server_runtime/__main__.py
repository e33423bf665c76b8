"""Classify the packets that devices send, over TCP, MQTT or HTTP.

Exports, tokens and certificates are loaded again when their files change.
"""

import argparse
import asyncio
import json
import logging
import signal
import sys
from pathlib import Path

import uvloop

from fewbytes.address import DEFAULT_URL, parse_address
from fewbytes.cli import Parser, print_next, run
from fewbytes.errors import UserError
from server_runtime.backends import BACKENDS
from server_runtime.server import serving
from server_runtime.settings import (
    BROKER_SCHEMES,
    LISTEN_SCHEMES,
    PASSWORD_VARIABLE,
    SESSION_EXPIRY_S,
    Broker,
    Settings,
)


def _parser() -> Parser:
    parser = Parser(
        "server_runtime",
        __doc__,
        "",
        f"--listen {DEFAULT_URL} --listen http://127.0.0.1:7462 --results results.jsonl",
        "--listen tls://0.0.0.0:7461 --cert cert.pem --key key.pem --tokens tokens.txt",
        "--mqtt mqtts://server@broker.example --model old/server --model fleet/server",
    )
    add = parser.add_argument
    add(
        "--model",
        type=Path,
        action="append",
        metavar="DIR",
        help="a server export, or a folder of them; may be repeated (default: fleet/server)",
    )
    add("--backend", choices=BACKENDS, default="auto", help="default: %(default)s")
    add(
        "--listen",
        action="append",
        metavar="URL",
        help="tcp://, tls://, http:// or https://; may be repeated "
        f"(default without --mqtt: {DEFAULT_URL})",
    )
    add("--results", type=Path, metavar="FILE", help="append each result here, as JSON Lines")
    add(
        "--idle-timeout",
        type=float,
        default=Settings.idle_timeout_s,
        metavar="SECONDS",
        help="close a connection that is idle this long (default: %(default)s)",
    )
    add(
        "--max-connections",
        type=int,
        default=Settings.max_connections,
        metavar="N",
        help="refuse any more (default: %(default)s)",
    )
    add(
        "--workers",
        type=int,
        default=1,
        metavar="N",
        help="processes that share the listeners (default: 1)",
    )
    add("--json", action="store_true", help="when ready, print the URLs as one JSON object")
    add("--exit-with-stdin", action="store_true", help="stop when stdin, a pipe, is closed")

    add = parser.add_argument_group(
        "access (any address but loopback needs --tokens or --client-ca)"
    ).add_argument
    add("--tokens", type=Path, metavar="FILE", help="from python -m server_runtime.tokens")
    add("--operators", type=Path, metavar="FILE", help="likewise: who may open the fleet page")
    add("--cert", type=Path, metavar="PEM", help="this server's certificate, for TLS")
    add("--key", type=Path, metavar="PEM", help="its key, if that is not in the same file")
    add("--client-ca", type=Path, metavar="PEM", help="demand client certificates from this issuer")

    add = parser.add_argument_group("MQTT").add_argument
    add("--mqtt", metavar="URL", help="mqtt:// or mqtts://[USER@]HOST[:PORT][/PREFIX]")
    add(
        "--mqtt-format",
        choices=("fewbytes", "things-stack", "chirpstack"),
        help="bare packets (the default), or a LoRaWAN network server's uplink messages",
    )
    add(
        "--mqtt-group",
        metavar="NAME",
        help=f"servers of one group share the load (default: {Broker.group})",
    )
    add("--mqtt-client-id", metavar="ID", help="each server's own name at the broker")
    add(
        "--mqtt-session-expiry",
        type=int,
        metavar="SECONDS",
        help="how long the broker keeps ChirpStack's uplinks for a server that is away "
        f"(default: {SESSION_EXPIRY_S}, a week)",
    )
    add("--mqtt-password-file", type=Path, metavar="FILE", help=f"or set {PASSWORD_VARIABLE}")
    add("--mqtt-ca", type=Path, metavar="PEM", help="the issuer of the broker's certificate")
    add("--mqtt-cert", type=Path, metavar="PEM", help="a client certificate for the broker")
    add("--mqtt-key", type=Path, metavar="PEM", help="its key")
    add("--mqtt-results-topic", metavar="TOPIC", help="publish each result here")
    add("--mqtt-lorawan-port", type=int, metavar="N", help="ignore uplinks on other LoRaWAN ports")
    add(
        "--mqtt-downlinks",
        action="store_const",
        const=True,
        help="send replies over LoRaWAN too, which costs airtime",
    )
    return parser


def _settings(arguments: argparse.Namespace) -> Settings:
    mqtt = {
        name.removeprefix("mqtt_"): value
        for name, value in vars(arguments).items()
        if name.startswith("mqtt_") and value is not None
    }
    if mqtt and not arguments.mqtt:
        raise UserError("The MQTT options need a broker; give its URL with --mqtt.")
    listen = arguments.listen or ([] if arguments.mqtt else [DEFAULT_URL])
    return Settings(
        tuple(arguments.model or Settings.models),
        arguments.backend,
        tuple(parse_address(url, LISTEN_SCHEMES) for url in listen),
        Broker(parse_address(arguments.mqtt, BROKER_SCHEMES), **mqtt) if arguments.mqtt else None,
        arguments.tokens,
        arguments.cert,
        arguments.key,
        arguments.client_ca,
        arguments.results,
        arguments.idle_timeout,
        arguments.max_connections,
        arguments.operators,
        arguments.workers,
    )


async def _serve(settings: Settings, arguments: argparse.Namespace) -> None:
    async with serving(settings) as server:
        loop, stop = asyncio.get_running_loop(), server.stop
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, stop.set)
        if arguments.exit_with_stdin:
            loop.add_reader(sys.stdin, stop.set)
        route = next(iter(server.batcher.catalog.routes.values()))
        if arguments.json:
            ready = {"urls": server.urls, "backend": route.model.backend.name}
            print(json.dumps(ready), flush=True)
        urls = [url for url in server.urls if not url.startswith("http")]
        if settings.broker and settings.broker.format == "fewbytes":
            urls.append(str(settings.broker.address))
        if urls:
            device = route.folder.parent / "device" / route.profile.name
            print_next("edge_runtime", "--model", device, "--server", urls[0], "INPUT")
        await stop.wait()
        if arguments.exit_with_stdin:
            loop.remove_reader(sys.stdin)
        logging.getLogger("server_runtime").info("Draining.")


def main() -> None:
    arguments = _parser().parse_args()
    settings = _settings(arguments)

    logging.basicConfig(format="%(message)s")
    logging.getLogger("server_runtime").setLevel(logging.INFO)
    uvloop.run(_serve(settings, arguments))


if __name__ == "__main__":
    run(main)
