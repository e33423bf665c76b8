import json
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fewbytes.errors import UserError
from fewbytes.files.listing import File
from fewbytes.files.samples import read_samples
from fewbytes.schema import Schema
from tests.data_files import (
    again,
    assert_edge_agrees,
    cbor,
    edge_reader,
    impulse,
    names_of,
    on_the_edge,
    text_of,
    wav,
    written,
)
from train.data import windows
from train.data.loading import load_dataset
from train.data.readers.load import DataLoad, Recording
from train.data.splits import stratified_folds

RNG = np.random.default_rng(0)
AXES = RNG.normal(size=(2, 40, 3)).round(3)
SOUND = RNG.integers(-100, 100, (2, 1000)).astype(np.int16) * 256


def two_classes(folder, contents, suffix):
    for name, content in zip("ab", contents, strict=True):
        written(folder / name / f"take{suffix}", content)
    return folder


def stamped(stamps, x):
    return [[stamp, *row] for stamp, row in zip(stamps, x.tolist(), strict=True)]


JITTERED = np.cumsum(RNG.integers(8, 13, 40))
FORMS = {
    "bare.csv": text_of,
    "header.csv": lambda x: text_of([list("xyz"), *x]),
    "stamp.csv": lambda x: text_of([["Time (ms)", *"xyz"], *stamped(JITTERED, x)]),
    "t.tsv": lambda x: text_of([[*"xyz", "t"], *np.column_stack((x, JITTERED))], "\t"),
    "unnamed stamp.txt": lambda x: text_of(stamped(JITTERED, x), " "),
    "clock.csv": lambda x: text_of(stamped((f"10:00:{s:02}.5" for s in range(40)), x)),
    "labelled.csv": lambda x: text_of([[*"xyz", "label"], *np.column_stack((x, x[:, 0] * 0 + 1))]),
    "impulse.json": lambda x: json.dumps(impulse(x)),
    "impulse.cbor": lambda x: cbor(impulse(x)),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_windows(tmp_path, form):
    two_classes(tmp_path, map(FORMS[form], AXES), form)
    data = load_dataset(tmp_path, tmp_path, window=16, stride=10)
    wanted = [x[start : start + 16] for x in AXES for start in (0, 10, 20)]
    np.testing.assert_array_equal(data.test.x, np.float32(wanted))
    assert names_of(data, data.test) == list("aaabbb")
    assert_edge_agrees(data, data.test, tmp_path)
    np.save(tmp_path / "one.npy", AXES[0])
    written(tmp_path / "one.csv", text_of(AXES[0]))
    written(tmp_path / "rows.csv", text_of(np.reshape(wanted[:3], (3, -1))))
    for path in (tmp_path / "one.npy", tmp_path / "one.csv", tmp_path / "rows.csv"):
        assert_edge_agrees(data, data.test.take([0, 1, 2]), path)


def test_one_column_of_decimal_commas(tmp_path):
    two_classes(tmp_path, (text_of(x[:, :1] / 10).replace(".", ",") for x in AXES), ".csv")
    data = load_dataset(tmp_path, tmp_path, window=40)
    np.testing.assert_array_equal(data.test.x, np.float32(AXES[..., 0] / 10))


def test_a_long_table_is_cut_where_its_label_changes(tmp_path):
    rows = [[at, *row, "ab"[at // 20 % 2]] for at, row in enumerate(AXES.reshape(80, 3).tolist())]
    path = written(tmp_path / "log.csv", text_of([["timestamp", *"xyz", "activity"], *rows]))
    data = load_dataset(path, path, window=8)
    wanted = AXES.reshape(4, 20, 3)[:, :16].reshape(8, 8, 3)
    np.testing.assert_array_equal(data.test.x, np.float32(wanted))
    assert names_of(data, data.test) == list("aabbaabb")
    assert len(on_the_edge(data, path)) == 10


def test_folders_that_are_not_the_classes(tmp_path):
    logs = ([[*"xyz", "label"], *zip(*x.T, ["up"] * 20 + ["down"] * 20, strict=True)] for x in AXES)
    two_classes(tmp_path, map(text_of, logs), ".csv")
    with pytest.raises(UserError, match="several classes in its column 4"):
        load_dataset(tmp_path, window=20)
    assert load_dataset(tmp_path, tmp_path, window=20, label="label").classes == ("down", "up")
    assert load_dataset(tmp_path, window=20, ignore="label").classes == ("a", "b")


def test_wav_files_of_any_depth_are_in_the_training_data_s_units(tmp_path):
    data = load_dataset(two_classes(tmp_path, map(wav, SOUND), ".WAV"), tmp_path, window=100)
    np.testing.assert_array_equal(data.test.x, SOUND.reshape(20, 100))
    sound = SOUND[0]
    for form in (
        (sound // 256 + 128).astype(np.uint8),
        sound.astype(np.int32) << 16,
        sound.astype(np.float32) / 32768,
        np.column_stack((sound + 9, sound - 9)),
    ):
        path = written(tmp_path / "other.wav", wav(form))
        assert_edge_agrees(data, data.test.take(range(10)), path)
    for content, message in ((wav(sound, 16000), "16000 Hz but"), (wav(sound[:99]), "shorter")):
        with pytest.raises(UserError, match=message):
            on_the_edge(data, written(tmp_path / "other.wav", content))


def test_a_watched_recording_resumes_at_a_window(tmp_path):
    data = load_dataset(two_classes(tmp_path, map(wav, SOUND), ".wav"), tmp_path, window=100)
    reader, path = edge_reader(data), str(tmp_path / "a/take.wav")
    (block,) = reader.blocks(path, read_samples(File(path), reader.schema), sent=7)
    assert block.first == 7
    np.testing.assert_array_equal(block.samples, data.test.x[7:10])


@pytest.mark.parametrize("is_zipped", [False, True])
def test_an_edge_impulse_export(tmp_path, is_zipped):
    runs = [{"startIndex": a, "endIndex": a + 19, "label": n} for a, n in ((0, "up.1"), (20, "NA"))]
    entries = [
        ("training/x.1.cbor", cbor(impulse(AXES[0])), {"type": "multi-label", "labels": runs}),
        ("training/x.2.json", json.dumps(impulse(AXES[0])), {"type": "unlabeled"}),
        (
            "testing/x.3.json",
            json.dumps(impulse(AXES[1][:, ::-1], "zyx")),
            {"type": "label", "label": "NA"},
        ),
    ]
    root, listed = tmp_path / "export", []
    for path, content, label in entries:
        written(root / path, content)
        listed.append({"path": path, "category": path.partition("/")[0], "label": label})
    written(root / "info.labels", json.dumps({"version": 1, "files": listed}))
    path = shutil.make_archive(root, "zip", root) if is_zipped else root
    data = load_dataset(path, window=20)
    np.testing.assert_array_equal(
        [data.train.x, data.test.x], np.float32(AXES).reshape(2, 2, 20, 3)
    )
    assert names_of(data, data.train) == ["up.1", "NA"] and data.reading.rate_hz == 100
    assert "1 of its files have no class" in data.summary()
    assert len(on_the_edge(data, path)) == 6


def test_an_older_export_has_its_classes_in_the_names(tmp_path):
    for name in ("training/up.1", "training/down.2", "training/up.3", "testing/up.4"):
        written(tmp_path / f"{name}.cbor", cbor(impulse(AXES[0])))
    data = load_dataset(tmp_path)
    assert data.train.x.shape == (3, 40, 3) and names_of(data, data.test) == ["up"]


def test_a_sample_in_each_npy(tmp_path):
    for at, x in enumerate(AXES.reshape(8, 5, 2, 3)):
        (tmp_path / "ab"[at // 4]).mkdir(exist_ok=True)
        np.save(tmp_path / "ab"[at // 4] / f"{at}.npy", x)
    data = load_dataset(tmp_path, tmp_path)
    np.testing.assert_array_equal(data.train.x.ravel(), AXES.ravel())
    assert_edge_agrees(data, data.train, tmp_path)


@given(
    st.lists(st.lists(st.integers(20, 300), min_size=1, max_size=5), min_size=2, max_size=3),
    st.integers(2, 20),
    st.none() | st.integers(1, 30),
    st.integers(0, 9),
)
def test_no_reading_is_on_both_sides_of_any_split(lengths, window, stride, seed):
    """Each reading is its own number, and its thousands are its recording's."""
    flat = [(label, length) for label, own in enumerate(lengths) for length in own]
    recordings = [
        Recording(1000 * at + np.arange(length)[:, None], str(label))
        for at, (label, length) in enumerate(flat)
    ]
    load = DataLoad("", Schema(window=window, stride=stride))
    kept, held = windows.hold_out(recordings, load, seed)
    train = windows.training_windows(kept, load)
    assert (np.diff(train.x) == 1).all() and len(train.y.names) == len(lengths)
    if held:
        test = windows.testing_windows(held, load)
        assert not np.isin(train.x, test.x).any()
        for at in np.intersect1d(train.x // 1000, test.x // 1000):
            assert len(lengths[flat[at][0]]) == 1
    fold = stratified_folds(train.y.index, 5, seed, train.groups)
    for number in range(5):
        assert not np.isin(train.x[fold == number], train.x[fold != number]).any()


def test_a_class_s_only_recording_is_tested_on_its_end(tmp_path):
    data = load_dataset(two_classes(tmp_path, map(wav, SOUND), ".wav"), window=50)
    np.testing.assert_array_equal(data.test.x, SOUND[:, 750:].reshape(10, 50))
    assert len(data.train) > 2 * 15 and len(set(data.train.groups)) == 10
    np.testing.assert_array_equal(again(data, tmp_path, without=data.test).x, data.train.x)


@pytest.mark.parametrize(
    ("second", "options", "message"),
    [
        (wav(SOUND[1]), {}, "recordings of 1,000 readings; .* --window 256"),
        (wav(SOUND[1][:90]), {"window": 100}, "class 'b' .* has 90 readings"),
        (wav(SOUND[1])[:-1000], {"window": 100}, r"b/take\.wav cannot be read"),
        (b"ID3", {"window": 100}, r"b/take\.wav cannot be read"),
        (wav(np.float32([0, np.nan])), {"window": 1}, "reading 2, channel 1"),
    ],
    ids=range(5),
)
def test_bad_recordings(tmp_path, second, options, message):
    with pytest.raises(UserError, match=message):
        load_dataset(two_classes(tmp_path, (wav(SOUND[0]), second), ".wav"), **options)
