"""Logs as people keep them. Each is read back by training and by a device."""

import shutil

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fewbytes.errors import UserError
from fewbytes.sample import SampleType
from tests.data_files import (
    assert_edge_agrees,
    on_the_edge,
    text_of,
    wav,
    written,
)
from tests.train.made_logs import JITTER, SOUND, X, advised, assert_reads_x, takes
from train.data.loading import load_dataset

EXTRAS = {
    "millis": lambda take, row: JITTER[row],
    "created": lambda take, row: 1_700_000_000 + 9 * take + row // 10,
    "packet": lambda take, row: 500 * take + row,
    "tRel": lambda take, row: f"{row * 0.02:.2f}",
    "session": lambda take, row: take + 3,
}
PREFIXES = ["", "12:00:{:06.3f} -> ", "[12:00:{:06.3f}] ", "2024-03-05 12:00:{:06.3f} "]


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    extras=st.dictionaries(st.sampled_from(sorted(EXTRAS)), st.integers(0, 3), max_size=2),
    naming=st.sampled_from(["none", "header", "{}:{}", "{} = {}"]),
    separator=st.sampled_from([",", ", ", ";", "\t", " "]),
    prefix=st.sampled_from(PREFIXES),
    wrapping=st.sampled_from(["{}", "({})", "[{}]", "{};"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    end=st.sampled_from(["\n", "\r\n"]),
    place=st.sampled_from(["{}/take{}.csv", "{}_{}.txt", "data/{} ({}).log"]),
    is_cut=st.booleans(),
)
def test_one_table_in_any_combination_of_forms(
    tmp_path_factory, extras, naming, separator, prefix, wrapping, encoding, end, place, is_cut
):
    def write(x, take):
        lines = []
        for row, values in enumerate(x):
            cells = [(name, f"{value:.2f}") for name, value in zip("xyz", values, strict=True)]
            for name, at in extras.items():
                cells.insert(at, (name, EXTRAS[name](take, row)))
            form = naming if "{" in naming else "{1}"
            line = separator.join(form.format(*cell) for cell in cells)
            lines.append(prefix.format(row * 0.02) + wrapping.format(line))
        header = [separator.join(name for name, _ in cells)] * (naming == "header")
        cut = [lines[0][: lines[0].index(separator, len(prefix.format(0))) - 1]] * is_cut
        return (end.join([*header, *lines, ""]) + "".join(cut)).encode(encoding)

    assert_reads_x(takes(tmp_path_factory.mktemp("log"), write, place))


@pytest.mark.parametrize(
    "line",
    [
        '{{"x": {}, "y": {}, "z": {}}}',
        "b'{},{},{}\\r\\n'",
        "Accel X: {} m/s^2, Y: {} m/s^2, Z: {} m/s^2",
        "ACC {},{},{}",
        "acc: ({}, {}, {})",
        "{}g,{}g,{}g",
        "$IMU,{},{},{}*",
        "Tue Mar  5 12:00:01 2024,{},{},{}",
    ],
)
def test_a_line_is_its_numbers(tmp_path, line):
    assert_reads_x(takes(tmp_path, lambda x, _: "".join(line.format(*r) + "\n" for r in x)))


def test_only_a_capture_s_ends_may_be_damaged_and_they_are_reported(tmp_path):
    def lines(x, _=0):
        return text_of([f"{value:.2f}" for value in row] for row in x)

    for start, end in (("7,0.12\n", "0.31,-0"), ("7,0.12,0.13\n", "0.31,0.32,0.3")):
        data = assert_reads_x(takes(tmp_path, lambda x, _: start + lines(x) + end))  # noqa: B023
        assert "The first line of" in data.summary() and "The last line of" in data.summary()
    for damage in ("ERR,\n", "0.1,0.2\n", "x:1,y:2,z:3\n"):
        path = written(tmp_path / "idle/take1.csv", lines(X[1, :20]) + damage + lines(X[1, 20:]))
        for read in (lambda: load_dataset(tmp_path, window=10), lambda: on_the_edge(data, path)):  # noqa: B023
            with pytest.raises(UserError, match=r"take1\.csv, row 21"):
                read()


def test_lines_of_several_sensors_are_not_pooled(tmp_path):
    for line, message in (("{}: {},{},{}\n", "row 2"), ("{},{},{},{}\n", "take turns")):
        rows = (line.format(("acc", "gyro")[at % 2], *r) for at, r in enumerate(X[0]))
        text = "".join(rows)
        with pytest.raises(
            UserError, match=message if "turns" in message else "not like the other"
        ):
            load_dataset(takes(tmp_path, lambda *_: text), window=10)  # noqa: B023


def test_a_rising_column_stays_if_it_has_a_name_and_is_asked_about_if_not(tmp_path):
    rising = (9000 + 900 * np.sqrt(np.arange(40) + 1)).round()

    def write(header):
        return lambda x, _: text_of([*header, *np.column_stack((rising, x))])

    assert load_dataset(
        takes(tmp_path, write([["resistance", *"xyz"]])), window=10
    ).reading.used == [0, 1, 2, 3]
    assert advised(takes(tmp_path, write([])), window=10) == {"window": 10, "ignore": 1}
    assert_reads_x(tmp_path, ignore=[1])
    assert load_dataset(tmp_path, window=10, columns=[1, 2, 3, 4]).train.x.shape[2] == 4


@pytest.mark.parametrize("header", [[], [["user", "activity", "timestamp", *"xyz"]]])
def test_a_log_of_several_wearers(tmp_path, header):
    rows = [
        [7 + take % 2, ("idle", "shake")[take // 2], 5 * 10**12 + (50 * take + at) * 10**7, *row]
        for take, x in enumerate(X)
        for at, row in enumerate(x)
    ]
    path = written(tmp_path / "raw.txt", text_of([*header, *rows]).replace("\n", ";\n"))
    assert_reads_x(path)
    data = load_dataset(path, window=10, stride=10, group=None if header else 1)
    assert "1 of the 2 groups, held out whole" in data.summary() and len(data.test) == 8
    assert load_dataset(path).reading.used == [3, 4, 5]
    assert "share 2 groups (7, 8)" in load_dataset(path, path, window=10, group=1).summary()


@pytest.mark.parametrize("name", ["class_id", "code"])
def test_a_second_spelling_of_the_label_is_no_reading(tmp_path, name):
    rows = ([*x[:2], 5 + at % 2, x[2], "ab"[at % 2]] for at, x in enumerate(X[0]))
    path = written(tmp_path / "t.csv", text_of([["f1", "f2", name, "f3", "label"], *rows]))
    data = load_dataset(path, path)
    np.testing.assert_array_equal([data.train.x, data.test.x], np.float32([X[0], X[0]]))
    assert f"left out: column 3 ('{name}')" in data.summary()


@pytest.mark.parametrize("divider", ["\n", "\n-,-,-\n\n", "x,y,z\n"])
def test_captures_are_samples_and_one_that_is_cut_shifts_nothing(tmp_path, divider):
    for name, x in zip(("jab", "swing"), X.reshape(2, 8, 10, 3), strict=True):
        captures = map(text_of, [*x[:3], x[0, :6], *x[3:]])
        written(tmp_path / f"{name}.csv", "x,y,z\n" + divider.join(captures))
    data = load_dataset(tmp_path, tmp_path)
    np.testing.assert_array_equal(
        [data.train.x, data.test.x], [np.float32(X).reshape(16, 10, 3)] * 2
    )
    assert "2 captures are left out" in data.summary() and data.sample_type.kind == "signal"
    assert_edge_agrees(data, data.test, tmp_path)


def test_a_label_that_changes_late_in_a_file_is_asked_about(tmp_path):
    for name, x in zip(("anna", "ben"), SOUND.reshape(2, -1, 3), strict=True):
        written(tmp_path / f"{name}.csv", text_of([*r, "ab"[at // 300]] for at, r in enumerate(x)))
    assert load_dataset(tmp_path, **advised(tmp_path, window=10)).classes == ("a", "b")


def test_the_number_of_a_trial_divides_a_class_s_file(tmp_path):
    for name, x in zip(("jab", "swing"), X.reshape(2, 80, 3), strict=True):
        rows = ([at // 20, *row] for at, row in enumerate(x))
        written(tmp_path / f"{name}_acc.csv", text_of([["trial", *"xyz"], *rows]))
        written(tmp_path / f"{name}_gyro.csv", text_of([["trial", *"xyz"], [0, 1, 2, 3]]))
    data = load_dataset(tmp_path, tmp_path)
    np.testing.assert_array_equal(data.train.x, np.float32(X).reshape(8, 20, 3))
    assert data.classes == ("jab", "swing")


def test_a_folder_for_each_wearer_and_a_board_that_talks_first(tmp_path):
    for at, x in enumerate(X):
        path = tmp_path / f"S0{at % 2}/{('idle', 'shake')[at // 2]}.txt"
        written(path, "Found 3 sensors\nready\n" + text_of(x, " "))
    data = load_dataset(tmp_path, window=10)
    assert data.classes == ("idle", "shake") and "1 of the 2 groups" in data.summary()
    assert "row 1, is left out as no row of readings: 'Found 3 sensors'" in data.summary()
    assert load_dataset(tmp_path, window=10, names="{label}/{group}").classes == ("S00", "S01")


def test_a_stray_blank_line_divides_nothing(tmp_path):
    assert_reads_x(takes(tmp_path, lambda x, _: text_of(x[:13]) + "\n" + text_of(x[13:])))


def test_a_continuous_log_may_have_regular_blank_lines(tmp_path):
    takes(tmp_path, lambda x, _: "\n".join(map(text_of, np.split(x, 8))))
    with pytest.raises(UserError, match="or --continuous if the log runs on"):
        load_dataset(tmp_path, window=10)
    assert_reads_x(tmp_path, continuous=True)


def test_labelled_logs_of_several_sensors_are_not_pooled(tmp_path):
    rows = [[("idle", "shake")[at // 80], *row] for at, row in enumerate(X.reshape(-1, 3))]
    written(tmp_path / "accel/7.txt", text_of(rows))
    written(tmp_path / "gyro/7.txt", text_of([row[0], 50, 60, 70] for row in rows))
    assert_reads_x(tmp_path, label=1)


def test_a_sensor_s_name_is_not_advised_as_the_class(tmp_path):
    for sensor in ("acc", "gyro"):
        takes(tmp_path, lambda x, _: text_of(x), sensor + "_{}_{}.txt")
    with pytest.raises(UserError, match="named for their sensors"):
        load_dataset(tmp_path, window=10)
    assert_reads_x(tmp_path, names="*_{label}_*")


def test_rows_that_are_whole_signals(tmp_path):
    for name, x in zip("ab", SOUND.reshape(2, -1, 60), strict=True):
        written(tmp_path / name / "all.csv", text_of(x, " "))
    data = load_dataset(tmp_path, tmp_path)
    np.testing.assert_array_equal(data.train.x, SOUND.reshape(40, 60))
    assert_edge_agrees(data, data.train, tmp_path)


def test_a_phone_s_sensors_are_chosen_from(tmp_path):
    for name, gain in (("Accelerometer", 1), ("Gyroscope", 50), ("Linear Accelerometer", 2)):
        rows = lambda x, _: text_of([["Time (s)", *"xyz"], *np.c_[np.arange(40) / 50, gain * x]])  # noqa: B023, E731
        takes(tmp_path, rows, f"{{}}/{{}}/{name}.csv")
    for name, text in (("Annotation.csv", ""), ("meta/device.csv", "property,value\nbuild,100\n")):
        written(tmp_path / "idle/0" / name, text)
    data = assert_reads_x(tmp_path)
    assert data.sample_type == SampleType("signal", 10, 1, 3, rate_hz=50)
    assert load_dataset(tmp_path, window=10, sensor="gyro").train.x.max() > 50
    with pytest.raises(UserError, match="another sensor's"):
        on_the_edge(data, tmp_path / "idle/0/Gyroscope.csv")
    for folder in tmp_path.glob("*/?"):  # as the phone hands them over
        shutil.make_archive(tmp_path / "zips" / folder.relative_to(tmp_path), "zip", folder)
    assert_reads_x(tmp_path / "zips")


@pytest.mark.parametrize("suffix", [".csv", ".wav"])
def test_another_rate_is_resampled_in_training_and_refused_on_a_device(tmp_path, suffix):
    for at, rate in enumerate((100, 100, 100, 400)):
        time = np.arange(2 * rate) / rate
        x = (5000 + 1000 * np.sin(9 * time)).astype(np.int16)
        content = (
            wav(x, rate) if suffix == ".wav" else text_of([["t_ms", "v"], *np.c_[1000 * time, x]])
        )
        path = written(tmp_path / "ab"[at // 2] / f"{at}{suffix}", content)
    data = load_dataset(tmp_path, tmp_path, window=200)
    assert "4 times the usual rate of 100 Hz, and are resampled" in data.summary()
    assert len(data.test) == 4 and np.abs(data.test.x[3] - data.test.x[0]).max() < 20
    with pytest.raises(UserError, match="was recorded at"):
        on_the_edge(data, path)


def test_a_window_that_drops_most_recordings_stops_with_advice_that_keeps_them(tmp_path):
    for at, x in enumerate(SOUND):
        written(tmp_path / "ab"[at // 4] / f"{at}.wav", wav(x[: 100 + at if at % 4 else None]))
    assert "shorter than" not in load_dataset(tmp_path, **advised(tmp_path, window=200)).summary()
    assert "shorter than" not in load_dataset(tmp_path, **advised(tmp_path)).summary()
