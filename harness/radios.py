"""What a packet costs on a radio, by calculation. docs/harness.md credits each constant."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from fewbytes import packet
from fewbytes.errors import UserError

DAY_S = 86_400
FAIR_USE_S, FAIR_USE_REPLIES = 30, 10  # uplink airtime and downlinks a day, on The Things Network
REPLY_BYTES = len(packet.build_reply(packet.Status.OK, 0)) + packet.ANSWER.itemsize
_RX1_DELAY_S = 5  # from an uplink to the first receive window: The Things Stack's default
_RX2_AFTER_RX1_S = 1  # a class A device sends nothing until this second window has passed
LORAWAN_OVERHEAD_BYTES = 13
_BLE_OVERHEAD_BYTES = 14 + 4 + 3  # the encrypted link layer, L2CAP, and an ATT notification
_BLE_ACKNOWLEDGEMENT_S = 150e-6 + 80e-6 + 150e-6
_UDP_IPV4_BYTES = 8 + 20

# The largest application payload from SF7 up, at 125 kHz, without and with a dwell time of 400 ms.
_ANY_LENGTH, _DWELL_TIME = (222, 222, 115, 51, 51, 51), (222, 125, 53, 11)
_REGIONS = {  # the duty cycle, and the limits that a device starts with
    "EU868": (0.01, _ANY_LENGTH),
    "US915": (1.0, _DWELL_TIME),
    "AS923": (0.01, _DWELL_TIME),
    "AU915": (1.0, _DWELL_TIME + _ANY_LENGTH[4:]),  # SF11 and SF12 once the network lifts it
    "IN865": (1.0, _ANY_LENGTH),
    "KR920": (1.0, _ANY_LENGTH),
}
_RATE = re.compile(r"(\d+(?:\.\d+)?) *([km]?)(?:bps|bit/s)?")
_DELAY = re.compile(r"(\d+(?:\.\d+)?) *(m?)s")


def lora_airtime_s(frame_bytes: int, spreading_factor: int, bandwidth_hz: int = 125_000) -> float:
    """Semtech's formula, for a preamble of 8 symbols, a header, a CRC and coding rate 4/5."""
    symbol_s = (1 << spreading_factor) / bandwidth_hz
    symbol_bits = spreading_factor - 2 * (symbol_s > 0.016)  # low data rate optimisation
    blocks = math.ceil((8 * frame_bytes - 4 * spreading_factor + 28 + 16) / (4 * symbol_bits))
    return (8 + 4.25 + 8 + 5 * max(blocks, 0)) * symbol_s


@dataclass(frozen=True)
class PacketCost:
    """One packet on one radio. A packet that does not fit is taken to be cut up at no cost."""

    packet_bytes: int
    fits: bool
    frames: int
    airtime_ms: float
    samples_per_day: float
    fair_use_samples_per_day: float | None
    fair_use_replies_per_day: float | None  # how many of those may have their label sent back


@dataclass(frozen=True)
class Radio:
    name: str  # for --link
    family: str
    setting: str
    airtime_s: Callable[[int], float]  # of a frame with so many of the application's bytes
    max_bytes: int | None = None  # of the application, in a frame
    pause_s: float = 0  # the least between two frames
    round_trip_s: float = 0  # beside the airtime
    duty_cycle: float = 1
    is_lorawan: bool = False

    @property
    def title(self) -> str:
        return f"{self.family}, {self.setting}"

    def _frames_s(self, packet_bytes: int) -> list[float]:
        """The airtime of each of a packet's frames."""
        whole, rest = divmod(packet_bytes, size := self.max_bytes or packet_bytes)
        return [self.airtime_s(size)] * whole + [self.airtime_s(rest)] * bool(rest)

    def exchange_s(self, packet_bytes: int) -> float:
        """From a packet's first bit to its reply's last, without the silence of a duty cycle."""
        times = self._frames_s(packet_bytes)
        uplink_s = sum(times) + self.pause_s * (len(times) - 1)
        return uplink_s + self.round_trip_s + self.airtime_s(REPLY_BYTES)

    def cost(self, packet_bytes: int) -> PacketCost:
        times = self._frames_s(packet_bytes)
        per_day = DAY_S / sum(max(time / self.duty_cycle, time + self.pause_s) for time in times)
        fair_use = FAIR_USE_S / sum(times) if self.is_lorawan else None
        return PacketCost(
            packet_bytes,
            fits=len(times) == 1,
            frames=len(times),
            airtime_ms=round(1e3 * sum(times), 6),
            samples_per_day=per_day,
            fair_use_samples_per_day=fair_use,
            fair_use_replies_per_day=fair_use and min(fair_use, FAIR_USE_REPLIES),
        )

    def with_round_trip(self, round_trip_s: float) -> "Radio":
        """LoRaWAN's round trip is the RX1 delay, which also sets the wait between frames."""
        pause_s = round_trip_s + _RX2_AFTER_RX1_S if self.is_lorawan else self.pause_s
        return replace(self, round_trip_s=round_trip_s, pause_s=pause_s)


def _lorawan_s(spreading_factor: int, size: int) -> float:
    return lora_airtime_s(LORAWAN_OVERHEAD_BYTES + size, spreading_factor)


def _serial_s(bits_per_s: float, overhead_bytes: int, size: int) -> float:
    return 8 * (overhead_bytes + size) / bits_per_s


def _presets() -> list[Radio]:
    lorawan = [
        Radio(
            f"{region.lower()}-sf{factor}",
            f"LoRaWAN {region}",
            f"SF{factor}" + ", dwell time off" * (region == "AU915" and factor > 10),
            partial(_lorawan_s, factor),
            max_bytes,
            duty_cycle=duty_cycle,
            is_lorawan=True,
        ).with_round_trip(_RX1_DELAY_S)
        for region, (duty_cycle, sizes) in _REGIONS.items()
        for factor, max_bytes in enumerate(sizes, 7)
    ]
    nb_iot_s = partial(_serial_s, 60e3, _UDP_IPV4_BYTES)
    nb_iot = Radio("nb-iot", "NB-IoT", "60 kbit/s peak", nb_iot_s, 1600 - _UDP_IPV4_BYTES)
    ble_s = partial(_serial_s, 1e6, _BLE_OVERHEAD_BYTES)
    ble = Radio("ble", "BLE", "default length", ble_s, 20, _BLE_ACKNOWLEDGEMENT_S, 7.5e-3)
    ble_long = replace(ble, name="ble-long", setting="length extension", max_bytes=244)
    return [*lorawan, nb_iot, ble, ble_long]


RADIOS = {radio.name: radio for radio in _presets()}


def parse_link(text: str) -> Radio:
    """A radio's name or a rate, and then perhaps a round trip: eu868-sf9, or 9.6kbps,50ms."""
    name, comma, delay_text = (part.strip() for part in text.lower().partition(","))
    rate, delay = _RATE.fullmatch(name), _DELAY.fullmatch(delay_text)
    if name in RADIOS:
        radio = RADIOS[name]
    elif rate and (bits_per_s := float(rate[1]) * {"": 1, "k": 1e3, "m": 1e6}[rate[2]]):
        setting = f"{bits_per_s / 1e3:,g} kbit/s"
        radio = Radio(name, "Custom rate", setting, partial(_serial_s, bits_per_s, 0))
    else:
        regions = (f"{r.lower()}-sf7 to -sf{6 + len(sizes)}" for r, (_, sizes) in _REGIONS.items())
        raise UserError(
            f"There is no link {name!r}; give a rate such as 9.6kbps, "
            f"or one of {', '.join(regions)}, nb-iot, ble and ble-long."
        )
    if not comma:
        return radio
    if not delay:
        raise UserError(f"{delay_text!r} is no round trip; give its unit, as in {name},50ms.")
    return radio.with_round_trip(float(delay[1]) / (1e3 if delay[2] else 1))
