"""No split parts a group, and data that is read again never brings back the test part."""

import hashlib
import shutil
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fewbytes.schema import Schema
from tests.data_files import again, text_of, written
from train.data import copies, splits, windows
from train.data.datasets import from_arrays
from train.data.loading import load_dataset
from train.data.readers.load import DataLoad, Recording
from train.fleet import Samples


def noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def assert_whole(fold, groups):
    assert len(set(zip(fold.tolist(), groups.tolist(), strict=True))) == len(set(groups.tolist()))


def test_samples_without_groups_are_split_as_in_the_first_release():
    tests = b"".join(load_dataset(seed=seed).test.x.tobytes() for seed in range(3))
    assert hashlib.sha256(tests).hexdigest()[:16] == "fc622bc1bd59879d"


@given(
    st.lists(st.tuples(st.integers(0, 5), st.integers(0, 7)), min_size=1, max_size=60),
    st.integers(2, 5),
    st.integers(0, 9),
)
def test_no_fold_takes_all_of_a_class_or_part_of_a_group(samples, folds, seed):
    y, spanning = np.array(samples).T
    for groups in (None, spanning, 8 * y + spanning):
        fold = splits.stratified_folds(y, folds, seed, groups)
        assert all(set(y[fold != held]) == set(y) for held in range(folds))
        if groups is not None:
            assert_whole(fold, groups)
    assert set(y[fold == 0]) == {label for label in y if len(set(groups[y == label])) > 1}


@pytest.mark.parametrize(("people", "count"), [(8, 2000), (30, 3000), (150_000, 600_000)])
def test_people_who_span_classes_are_held_out_whole(people, count):
    rng = np.random.default_rng(0)
    groups = rng.integers(0, people, count)
    y = (groups + rng.integers(0, 6, count)) % 10  # each says six of the ten words
    held = splits.held_out(y, 0, groups)
    assert_whole(held, groups)
    assert set(y[held]) == set(y[~held]) == set(range(10)) and 0.19 < held.mean() < 0.33
    assert any((splits.held_out(y, seed, groups) != held).any() for seed in (1, 2))


def test_the_summary_names_the_groups_or_what_the_error_leaves_out():
    x, y, who = noise(80, 3), np.arange(80) % 2, np.repeat(["ann", "bo", "cy", "di"], 20)
    data = from_arrays(x, y, groups=who)
    (held,) = set(who[np.isin(x[:, 0], data.test.x[:, 0])])
    assert f"1 of the 4 groups, held out whole: {held}." in data.summary()
    assert len(set(data.train.groups)) == 3 and "does not cover" not in data.summary()
    assert "does not cover people" in from_arrays(x, y).summary()
    assert "Nothing can be held out" in from_arrays(x, who, groups=who).summary()


def test_the_recordings_of_one_speaker_stay_together():
    recordings = [
        Recording(100 * who + noise(20, 1, seed=4 * who + take), "ab"[take % 2], f"p{who}")
        for who in range(8)
        for take in range(4)
    ]
    train, test = windows.hold_out(recordings, load := DataLoad("", Schema(window=5)), 0)
    assert len(test) == 8 and {r.group for r in train}.isdisjoint(r.group for r in test)
    cut = windows.training_windows(train, load)
    assert_whole(cut.groups, np.rint(cut.x[:, 0] / 100))


@pytest.mark.parametrize("clock", ["{}", "2024-05-01 10:{:04}"])
@pytest.mark.parametrize(
    ("run", "is_shuffled"), [(40, False), (40, True), (1, False), (800, False)]
)
def test_a_log_is_split_by_stretches_of_time(tmp_path, clock, run, is_shuffled):
    moments = np.random.default_rng(0).permutation(1600) if is_shuffled else range(1600)
    rows = [(t % 7, clock.format(t), t, "xy"[t // run % 2]) for t in moments]
    data = load_dataset(
        written(tmp_path / "log.csv", text_of([("a", "time", "level", "label"), *rows]))
    )
    assert "stretches of time" in data.summary() and len(data.test) == 400
    assert_whole(np.isin(np.arange(1600), data.test.x[:, 1]), np.arange(1600) // 40)
    assert_whole(
        splits.stratified_folds(data.train.y, 5, 0, data.train.groups), data.train.x[:, 1] // 40
    )


def test_row_numbers_are_no_clock(tmp_path):
    rows = [(at, at % 7, at * at, at // 50) for at in range(100)]
    path = written(tmp_path / "t.csv", text_of([("id", "a", "b", "label"), *rows]))
    assert load_dataset(path).train.groups is None


def test_copies_stay_on_one_side_and_a_given_test_that_has_some_is_named():
    x, y = np.tile(noise(100, 4), (3, 1)), np.arange(300) % 2
    data = from_arrays(x, y)
    assert not np.isin(data.test.x, data.train.x).any() and 60 < len(data.test) < 90
    assert_whole(data.train.groups, data.train.x[:, 0])
    assert (
        "10 of the 30 test samples are copies"
        in from_arrays(x[:80], y[:80], (x[70:100], y[:30])).summary()
    )


def test_what_a_sensor_always_says_is_trained_on():
    switches = np.random.default_rng(0).integers(0, 2, (400, 3))
    idle = noise(400, 3) * (np.arange(400) % 2)[:, None]
    assert from_arrays(switches, switches.sum(1) % 2).train.groups is None
    for x, y in ((switches, switches.sum(1) % 2), (idle, np.arange(400) % 2)):
        kept = again(from_arrays(x, y), (x, y), without=Samples(x[:100], y[:100]))
        assert set(kept.y) == {0, 1} and len(kept) >= 300


def record(folder, takes, channels=2):
    for seed, (label, take) in enumerate((label, take) for label in "ab" for take in range(takes)):
        (folder / label).mkdir(exist_ok=True)
        np.save(folder / label / f"{take}.npy", noise(410, channels, seed=seed))
    return sorted(folder.glob("*/*"))


@pytest.mark.parametrize("takes", [1, 4])
def test_copies_of_a_recording_stay_on_one_side(tmp_path, takes):
    for path in record(tmp_path, takes):
        shutil.copy(path, path.with_stem(f"copy of {path.stem}"))
    data = load_dataset(tmp_path, window=40)
    assert not np.isin(data.test.x[:, :, 0], data.train.x[:, :, 0]).any()
    assert_whole(data.train.groups, copies.fingerprints(data.train.x))


@pytest.mark.parametrize("stride", [None, 10, 50])
@pytest.mark.parametrize("takes", [1, 4])
def test_changed_recordings_never_bring_back_a_test_reading(tmp_path, takes, stride):
    paths = record(tmp_path, takes, channels=8)
    data = load_dataset(tmp_path, window=40, stride=stride)
    same = again(data, tmp_path, without=data.test)
    assert np.array_equal(same.x, data.train.x)
    assert_whole(same.groups, data.train.groups)

    for at, path in enumerate(paths):  # renamed, trimmed, lengthened, and in another type
        readings = np.concatenate(
            [np.delete(np.load(path), 330, 0)[7:], noise(33, 8, seed=50 + at)]
        )
        np.save(path.with_stem(f"new {9 - at}"), readings.astype(np.float64))
        path.unlink()
    np.save(tmp_path / "a/more.npy", more := noise(400, 8, seed=99))
    kept = again(data, tmp_path, without=data.test)
    tested = copies.fingerprints(data.test.x.reshape(-1, 8))
    assert not np.isin(tested, copies.fingerprints(kept.x.reshape(-1, 8))).any()
    assert np.isin(more[0], kept.x).all() and len(kept) > len(data.train) / 2
    fold = splits.stratified_folds(kept.y, 5, 0, kept.groups)
    assert_whole(fold.repeat(40), copies.fingerprints(kept.x.reshape(-1, 8)))
    assert copies.share_found(data.test.x, again(data, tmp_path, "test").x, data.reading) > 0.5


def test_silence_does_not_make_a_recording_a_test_recording(tmp_path):
    for path in record(tmp_path, 4):
        np.save(path, np.pad(np.load(path), ((600, 600), (0, 0))))
    data = load_dataset(tmp_path, window=40)
    assert np.array_equal(again(data, tmp_path, without=data.test).x, data.train.x)
    assert copies.share_found(data.test.x, data.train.x[::8], data.reading) == 0


def test_changed_samples_never_bring_back_a_test_sample():
    x, y = noise(200, 4), np.arange(200) % 2
    data = from_arrays(x[:160], y[:160])
    changed = np.concatenate([x[::-1], x[:50]]).astype(np.float64), np.arange(250) % 2
    kept = again(data, changed, without=data.test)
    assert set(kept.x[:, 0]) == set(x[:, 0]) - set(data.test.x[:, 0])


def test_a_fleet_without_samples_knows_its_data_by_a_digest(digits_fleet, tmp_path):
    from sklearn.datasets import load_digits

    from harness.samples import load_tests
    from train.fleets import training_samples

    digits, path = load_digits(), tmp_path / "digits.npz"
    np.savez(path, x=digits.images.astype(np.uint8), y=digits.target)
    bare = replace(digits_fleet, test=None)
    assert np.array_equal(training_samples(bare, data=path).x, load_dataset().train.x)
    assert np.array_equal(load_tests(bare, path)["d6"].x, digits_fleet.test.x)
    np.savez(path, x=digits.images.astype(np.uint8)[:9:-1], y=digits.target[:9:-1])
    assert load_tests(digits_fleet, path)["d6"] is digits_fleet.test  # whatever the order
