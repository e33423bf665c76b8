"""Logs as people keep them. Each is read back by training and by a device."""

import gzip
import json
import re
import shlex
import shutil
import struct
import subprocess
import sys

import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st

from fewbytes.errors import UserError
from fewbytes.files import listing
from fewbytes.files.samples import libraries, read_samples
from fewbytes.sample import SampleType
from fewbytes.schema import Schema
from tests.data_files import (
    assert_edge_agrees,
    edge_reader,
    impulse,
    names_of,
    on_the_edge,
    text_of,
    wav,
    written,
)
from train.data.datasets import from_arrays
from train.data.loading import load_dataset

RNG = np.random.default_rng(0)
X = RNG.normal(size=(4, 40, 3)).round(2)  # two takes of each of two classes
SOUND = RNG.integers(-9000, 9000, (8, 300), np.int16)
JITTER = np.cumsum(RNG.integers(18, 23, 40))


def takes(folder, write, name="{}/take{}.csv"):
    for at, x in enumerate(X):
        written(folder / name.format(("idle", "shake")[at // 2], at), write(x, at))
    return folder


def assert_reads_x(folder, **options):
    data = load_dataset(folder, folder, window=10, stride=10, **options)
    np.testing.assert_array_equal(data.train.x, np.float32(X).reshape(16, 10, 3))
    assert names_of(data, data.test) == ["idle"] * 8 + ["shake"] * 8
    assert_edge_agrees(data, data.test, folder)
    return data


def advised(path, **options):
    """The options that a refusal advises first."""
    with pytest.raises(UserError) as refusal:
        load_dataset(path, **options)
    option, value = re.search(
        r"--(\w+) ('[^']*'|\d+)", str(refusal.value).partition(";")[2]
    ).groups()
    return options | {option: int(value) if value.isdecimal() else shlex.split(value)[0]}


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


def clips(folder, name):
    for at, x in enumerate(SOUND):
        fields = {
            "label": ("go", "stop")[at // 4],
            "who": ("al", "bo", "cy", "di")[at % 4],
            "at": at,
        }
        path = written(folder / name.format(**fields, fold=at % 2), b"")
        soundfile.write(path, x, 8000)
    return folder


def assert_reads_clips(data):
    read = {
        x.tobytes(): data.classes[y]
        for p in (data.train, data.test)
        for x, y in zip(p.x, p.y, strict=True)
    }
    assert read == {x.tobytes(): ("go", "stop")[at // 4] for at, x in enumerate(SOUND)}
    return data


@pytest.mark.parametrize(
    "name",
    [
        "{label}_{at}.wav",
        "{label}/{at}.flac",
        "fold{fold}/{label}/{at}.aiff",
        "subject{fold}/{label}/{at}.wav",
    ],
)
def test_classes_in_names_and_folders(tmp_path, name):
    data = assert_reads_clips(load_dataset(clips(tmp_path, name)))
    assert libraries(edge_reader(data).preparation) == ["soundfile"]


def test_following_the_advice_on_names_holds_out_a_speaker(tmp_path):
    options = advised(clips(tmp_path, "{label}_{who}_{at}.wav"))
    data = assert_reads_clips(load_dataset(tmp_path, **options))
    assert "1 of the 4 groups, held out whole" in data.summary()
    with pytest.raises(UserError, match="does not fit --names"):
        load_dataset(tmp_path, names="{label}-{group}")


@pytest.mark.parametrize(
    "name", ["audio/clip{at}.wav", "audio/fold{fold}/clip{at}.wav", "clip{at}.wav"]
)
def test_classes_in_a_table_of_file_names(tmp_path, name):
    rows = ([f"clip{at}.wav", at % 4, at // 4, ("go", "stop")[at // 4]] for at in range(8))
    written(
        tmp_path / "meta/clips.csv",
        "Clips,,,\n" + text_of([["file", "speaker", "target", "category"], *rows]),
    )
    data = assert_reads_clips(load_dataset(clips(tmp_path, name)))
    assert "1 of the 4 groups" in data.summary()
    assert load_dataset(tmp_path, label="target").classes == ("0", "1")


def test_a_list_of_the_test_part(tmp_path):
    written(tmp_path / "testing_list.txt", "go/di.wav\nstop/di.wav\n")
    written(tmp_path / "_noise_/hum.wav", wav(SOUND[0] // 2))
    data = load_dataset(clips(tmp_path, "{label}/{who}.wav"))
    np.testing.assert_array_equal(data.test.x, SOUND[[3, 7]])
    assert "no sample of '_noise_'" in data.summary()


def test_labels_and_groups_in_files_of_their_own(tmp_path):
    for part, x in (("train", X[0]), ("test", X[1])):
        written(tmp_path / part / f"X_{part}.txt", text_of(x, "  "))
        written(tmp_path / part / f"y_{part}.txt", "1\n2\n" * 20)
        written(tmp_path / part / f"subject_{part}.txt", "3\n" * 20 + f"{len(part)}\n" * 20)
        for axis in "xyz":
            written(tmp_path / part / f"signals/acc_{axis}_{part}.txt", text_of(x, " "))
    written(tmp_path / "activity_labels.txt", "1 WALK\n2 SIT\n")
    for paths in ([tmp_path], [tmp_path / "train/X_train.txt", tmp_path / "test/X_test.txt"]):
        data = load_dataset(*paths)
        np.testing.assert_array_equal([data.train.x, data.test.x], np.float32(X[:2]))
        assert (
            names_of(data, data.test) == ["1", "2"] * 20 and "share 1 groups (3)" in data.summary()
        )


def test_a_list_of_the_classes_names_is_no_file_of_labels(tmp_path):
    written(tmp_path / "labels.txt", "a\nb\n")
    path = written(tmp_path / "data.csv", text_of([*x, at % 2] for at, x in enumerate(X[0])))
    assert load_dataset(path).classes == ("0", "1")


def test_groups_in_arrays(tmp_path):
    x, y, who = X[0], np.arange(40) % 2, np.arange(40) // 10
    np.savez(path := tmp_path / "a.npz", x=x, y=y, groups=who)
    assert "1 of the 4 groups" in load_dataset(path).summary()
    np.savez(path, x_train=x, y_train=y, groups_train=who, x_test=X[1], y_test=y)
    np.testing.assert_array_equal(load_dataset(path).train.groups, who)


def test_a_window_that_drops_most_recordings_stops_with_advice_that_keeps_them(tmp_path):
    for at, x in enumerate(SOUND):
        written(tmp_path / "ab"[at // 4] / f"{at}.wav", wav(x[: 100 + at if at % 4 else None]))
    assert "shorter than" not in load_dataset(tmp_path, **advised(tmp_path, window=200)).summary()
    assert "shorter than" not in load_dataset(tmp_path, **advised(tmp_path)).summary()


@pytest.mark.parametrize("suffix", ["xlsx", "parquet", "arff"])
def test_tables_that_are_not_plain_text(tmp_path, suffix):
    import openpyxl
    import pyarrow.parquet

    header, path = ["a", "b", "c", "class"], tmp_path / f"t.{suffix}"
    rows = [[*x, ("low", "high")[at % 2]] for at, x in enumerate(X[0].tolist())]
    if suffix == "xlsx":
        book = openpyxl.Workbook()
        book.active.append(["A cover"])
        sheet = book.create_sheet()
        for row in (["Trial 3"], header, *rows):
            sheet.append(row)
        book.save(path)
    elif suffix == "parquet":
        pyarrow.parquet.write_table(
            pyarrow.table([*map(list, zip(*rows, strict=True))], header), path
        )
    else:
        top = "".join(f"@attribute {name} numeric\n" for name in "abc")
        written(path, f"@relation t\n{top}@attribute class {{low,high}}\n@data\n{text_of(rows)}%\n")
    data = load_dataset(path, path)
    np.testing.assert_array_equal(data.train.x, np.float32(X[0]))
    assert names_of(data, data.train) == [row[3] for row in rows]
    assert_edge_agrees(data, data.train, path)
    with pytest.raises(UserError, match=f"t.{suffix}"):
        load_dataset(written(path, path.read_bytes()[:60]))


def test_parquet_of_many_batches_keeps_its_names_and_places_a_gap(tmp_path):
    import pyarrow.parquet

    x, path = RNG.normal(size=(700, 2000)).astype(np.float32), tmp_path / "t.parquet"
    columns = {str(400 + at): own for at, own in enumerate(x.T)} | {"y": np.arange(700) % 2}
    pyarrow.parquet.write_table(pyarrow.table(columns), path)
    data = load_dataset(path, path)
    np.testing.assert_array_equal(data.train.x, x)
    np.testing.assert_array_equal(data.train.y, columns["y"])
    pyarrow.parquet.write_table(pyarrow.table(columns | {"401": [*x[:-1, 1], None]}), path)
    with pytest.raises(UserError, match=r"row 701, column 2 \('401'\): an empty cell"):
        load_dataset(path)


def test_series_of_the_uea_archive(tmp_path):
    def series(x):
        lines = (text_of(one.T).replace("\n", ":") + "ab"[at % 2] for at, one in enumerate(x))
        return "#About\n@problemName T\n@classLabel true a b\n@data\n" + "\n".join(lines)

    x = X.reshape(16, 10, 3)
    (
        written(tmp_path / "T_TRAIN.ts", series(x[:10])),
        written(tmp_path / "T_TEST.ts", series(x[10:])),
    )
    data = load_dataset(tmp_path)
    np.testing.assert_array_equal(np.concatenate([data.train.x, data.test.x]), np.float32(x))
    assert data.sample_type == SampleType("signal", 10, 1, 3)
    assert_edge_agrees(data, data.test, tmp_path / "T_TEST.ts")
    regression = "@targetLabel true\n@data\n" + "".join(f"1,2,{at}:{at / 7}\n" for at in range(30))
    with pytest.raises(UserError, match="is a measurement"):
        load_dataset(written(tmp_path / "r.ts", regression))
    with pytest.raises(UserError, match="series of 7 to 10 readings"):
        load_dataset(written(tmp_path / "u.ts", series([x[0], x[1, :7]])))


def test_a_large_edge_impulse_export_with_keyed_labels(tmp_path):
    lines = [{"__ndjson": True, "version": 1}]
    for at, category in enumerate(("training", "training", "testing", "post-processing")):
        written(tmp_path / f"{at}.json", json.dumps(impulse(X[at])))
        label = {"type": "keyvalue-labels", "labels": {"move": "ab"[at % 2], "room": "hall"}}
        lines.append(
            {
                "__key": "files",
                "__item": {"path": f"{at}.json", "category": category, "label": label},
            }
        )
    written(
        tmp_path / "info.labels",
        "\n".join(json.dumps(line, separators=(",", ":")) for line in lines),
    )
    with pytest.raises(UserError, match="labels move, room; choose one with --label"):
        load_dataset(tmp_path)
    data = load_dataset(tmp_path, label="move", window=40)
    np.testing.assert_array_equal(np.concatenate([data.train.x, data.test.x]), np.float32(X[:3]))
    assert data.classes == ("a", "b") and "1 of its files are for tuning" in data.summary()


def test_the_kind_of_sample_may_be_stated(tmp_path):
    np.savez(path := tmp_path / "a.npz", x=SOUND.reshape(-1, 10, 10), y=np.arange(24) % 2)
    assert "judging by the values" in load_dataset(path).summary()
    for kind in ("picture", "signal", "features"):
        data = load_dataset(path, kind=kind)
        assert edge_reader(data).preparation.sample_type == data.sample_type
        assert (
            data.sample_type.kind
            == from_arrays(data.train.x, data.train.y, kind=kind).sample_type.kind
            == kind
        )


def test_a_device_of_the_first_release_reads_what_it_read_then(tmp_path):
    """That release took a first reading for part of the time stamp, and saw no captures."""
    lines = [f"2024-03-05 12:00:{at:02} {x},{y},{z}\n" for at, (x, y, z) in enumerate(X[0])]
    path = written(tmp_path / "a.log", "".join([*lines[:13], "\n", *lines[13:]]))
    schema = Schema((10, 2), window=10, width=3, unused=(0,), is_settled=True)
    (read,) = read_samples(listing.File(str(path)), schema)
    np.testing.assert_array_equal(read, X[0, :, 1:].reshape(4, 10, 2))


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux caps a process's memory")
def test_headers_that_promise_too_much_give_one_sentence_under_a_cap(tmp_path):
    matrix = struct.pack("<14I", 14, 2**32 - 16, 6, 8, 6, 0, 5, 8, 2**20, 500, 65537, 120, 9, 2**31)
    contents = {
        "a.npy": b"\x93NUMPY\x02\x00\xff\xff\xff\xff{",
        "a.json": b"[" * 200_000,
        "a.cbor": b"\x81" * 200_000,
        "b.cbor": b"\x5b" + (1 << 40).to_bytes(8, "big"),
        "a.json.gz": gzip.compress(b" " * (1 << 24), 1) * 128,
        "a.mat": b"MATLAB 5.0".ljust(124) + b"\x00\x01IM" + matrix,
    }
    code = """
import resource, sys
resource.setrlimit(resource.RLIMIT_AS, (1500 << 20,) * 2)
from fewbytes.files.samples import File, Schema, UserError, read_samples
for path in sys.argv[1:]:
    try: list(read_samples(File(path), Schema((8,), window=8, width=1)))
    except UserError as error: print(error)
"""
    paths = [written(tmp_path / name, content) for name, content in contents.items()]
    said = subprocess.check_output([sys.executable, "-c", code, *paths], text=True).splitlines()
    assert [line.split()[0] for line in said] == [*map(str, paths)]
