from dataclasses import replace

import pytest

from fewbytes.errors import UserError
from harness.radios import RADIOS, lora_airtime_s, parse_link
from harness.table import describe
from tests.harness.made_up import made_up_fleet, made_up_measurement

# Microseconds at SF7 to SF12 and 125 kHz, by application paycost. The lora-modulation crate
# publishes them, checked against The Things Network's calculator.
PUBLISHED_US = {
    25: (82_176, 143_872, 267_264, 493_568, 1_069_056, 1_974_272),
    26: (82_176, 154_112, 267_264, 493_568, 1_069_056, 1_974_272),
    27: (82_176, 154_112, 287_744, 534_528, 1_069_056, 1_974_272),
    28: (87_296, 154_112, 287_744, 534_528, 1_150_976, 2_138_112),
}


@pytest.mark.parametrize("size", PUBLISHED_US)
def test_lorawan_airtime_is_the_published_one(size):
    costs = [RADIOS[f"eu868-sf{factor}"].cost(size) for factor in range(7, 13)]
    assert [round(1000 * cost.airtime_ms) for cost in costs] == list(PUBLISHED_US[size])


def test_other_published_lora_figures():
    assert lora_airtime_s(38, 7, 250_000) == pytest.approx(0.041088)  # the same crate
    assert lora_airtime_s(13, 12) == pytest.approx(1.155072)  # brocaar/lorawan
    # The Things Network's forum: 647 empty frames at SF7 use up a day's fair use.
    assert int(30 / RADIOS["eu868-sf7"].airtime_s(0)) == 647


@pytest.mark.parametrize("region", ["us915", "as923", "au915"])
@pytest.mark.parametrize("factor", [8, 9, 10])
def test_the_published_limits_are_what_the_formula_fits_in_400_ms(region, factor):
    radio = RADIOS[f"{region}-sf{factor}"]
    assert radio.airtime_s(radio.max_bytes) <= 0.4 < radio.airtime_s(radio.max_bytes + 1)


def test_ble_takes_the_published_time_for_a_packet_and_its_acknowledgement():
    for name, size, microseconds in (("ble", 20, 708), ("ble-long", 244, 2500)):
        cost = RADIOS[name].cost(size)
        assert cost.fits and not RADIOS[name].cost(size + 1).fits
        assert cost.samples_per_day == pytest.approx(86_400e6 / microseconds)


def test_samples_a_day_keep_to_the_duty_cycle_and_the_receive_windows():
    ours, raw = (RADIOS["eu868-sf12"].cost(size) for size in (10, 1028))
    assert (ours.fits, raw.fits, raw.frames) == (True, False, 21)
    for cost in (ours, raw):
        assert cost.samples_per_day * cost.airtime_ms == pytest.approx(864_000)
        assert cost.fair_use_samples_per_day * cost.airtime_ms == pytest.approx(30_000)
    free = RADIOS["us915-sf10"].cost(11)
    assert free.fits and free.samples_per_day == pytest.approx(86_400 / 6.370688)


def test_au915_s_slowest_rates_say_that_they_need_the_dwell_time_lifted():
    for factor in range(7, 13):
        radio = RADIOS[f"au915-sf{factor}"]
        assert ("dwell time off" in radio.title) == (radio.airtime_s(radio.max_bytes) > 0.4)


def test_the_reply_waits_for_rx1_and_the_next_frame_for_rx2():
    full, short, reply = 0.368896, 0.061696, 0.051456  # 222, 10 and 5 bytes at SF7
    for link, rx1 in (("eu868-sf7", 5), ("eu868-sf7,1s", 1)):
        radio = parse_link(link)
        assert radio.exchange_s(10) == pytest.approx(short + rx1 + reply)
        assert radio.exchange_s(232) == pytest.approx(full + rx1 + 1 + short + rx1 + reply)
    assert parse_link("ble,1s").pause_s == RADIOS["ble"].pause_s


def test_fair_use_allows_ten_replies_a_day():
    ours, raw = (RADIOS["eu868-sf9"].cost(size) for size in (10, 1028))
    assert ours.fair_use_replies_per_day == 10 < ours.fair_use_samples_per_day
    assert raw.fair_use_replies_per_day == raw.fair_use_samples_per_day < 10
    assert RADIOS["ble"].cost(10).fair_use_replies_per_day is None


@pytest.mark.parametrize(("d", "raw_name"), [((6,), None), ((6, None), "raw")])
def test_latency_on_a_radio_is_its_model_added_to_loopback(d, raw_name):
    measurement = made_up_measurement(made_up_fleet((20, 30), d=d), [[]] * len(d))
    measurement = replace(measurement, radio=parse_link("48kbps,20ms"))
    crossings = measurement.crossings
    assert [(c.profile, c.packet_bytes) for c in crossings] == [("d6", 10), (raw_name, 604)]
    for crossing in crossings:
        assert crossing.modelled_ms == pytest.approx(20 + (crossing.packet_bytes + 5) / 6)
        assert crossing.latency_ms == pytest.approx(crossing.modelled_ms + 0.1)
    assert "Modelled on Custom rate, 48 kbit/s" in describe(measurement)


def test_links_as_users_write_them():
    for text in ("9600", "9600bps", "9.6kbps", "9.6 kbit/s", "0.0096Mbps", "9.6K"):
        assert parse_link(text).cost(12).airtime_ms == pytest.approx(10)
    assert parse_link("EU868-SF9") == RADIOS["eu868-sf9"]
    assert parse_link("nb-iot, 1.5s").round_trip_s == parse_link("1k,1500ms").round_trip_s == 1.5
    for text, cause in {
        "us915-sf12": "us915-sf7 to -sf10",
        "0bps": "no link",
        "": "no link",
        "ble,50": "give its unit",
    }.items():
        with pytest.raises(UserError, match=cause):
            parse_link(text)
