"""--events: from recordings of any length to a device that sends only when something happens."""

import numpy as np
import pytest

from edge_runtime.inputs import Reader
from fewbytes.errors import UserError
from fewbytes.files.listing import File
from fewbytes.front_ends.trigger import EventCutter
from tests.data_files import written
from train import fit, load_dataset
from train.data.events import choose_trigger, cut_event
from train.fleets import training_samples

CLASSES = ("circle", "shake", "tap")


def gesture(name, rng):
    """[time, 3] in m/s², between rests of any length, in any orientation."""
    t = np.linspace(0, 1, rng.integers(40, 60))[:, None]
    turns = {"circle": 1.5, "shake": 6, "tap": 0}[name]
    movement = np.sin(np.pi * t) ** (1 if turns else 6) * np.cos(
        2 * np.pi * turns * t + [0, 1.5, 0]
    )
    x = np.pad(rng.uniform(3, 8) * movement, (rng.integers(20, 120, 2), (0, 0)))
    return (x + rng.normal([0, 0, 9.8], 0.03, x.shape)).round(3)


def csv(x):
    return "x,y,z\n" + "".join(",".join(map(str, row)) + "\n" for row in x)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("gestures"), np.random.default_rng(0)
    for take in range(24):
        for name in CLASSES:
            written(folder / name / f"p{take % 8}_{take}.csv", csv(gesture(name, rng)))
        written(folder / "rest" / f"p{take % 8}_{take}.csv", csv(rng.normal(0, 0.03, (150, 3))))
    return folder


@pytest.fixture(scope="module")
def data(folder):
    return load_dataset(folder, names="{group}_*", events=True)


@pytest.fixture(scope="module")
def fleet(data):
    return fit(data, 4, effort="quick")


def test_each_recording_is_one_window_even_if_nothing_fires_in_it(data):
    assert (len(data.train), len(data.test)) == (72, 24)
    assert data.train.x.shape[1:] == (data.trigger.window, 3) and 60 <= data.trigger.window <= 110
    assert "finds nothing in 18 training recordings" in data.summary()
    assert "'rest' (18)" in data.summary()
    assert len(data.test.group_names) == 2


def test_training_cuts_what_a_device_cuts(data):
    rng = np.random.default_rng(1)
    for name in CLASSES * 5:
        x = gesture(name, rng).astype(np.float32)
        cutter = EventCutter(data.trigger)
        ((start, window),) = cutter.feed(x) + cutter.finish()
        cut, found = cut_event(data.trigger, x)
        # The device has to learn the noise floor first, which may move its window by a block.
        padded = np.pad(x, ((len(window) + 1,) * 2, (0, 0)), "edge")[len(window) + start :]
        assert found and any(np.array_equal(cut, padded[at:][: len(cut)]) for at in range(3))


@pytest.mark.parametrize("noise", [0.03, 0.05])
def test_a_resting_sensor_does_not_fire_when_it_is_switched_on(data, noise):
    rests = np.random.default_rng(3).normal([0, 0, 9.8], noise, (50, 200, 3)).astype(np.float32)
    assert not any(EventCutter(data.trigger).feed(rest) for rest in rests)


def test_a_stream_gives_one_right_label_for_each_event_and_none_for_quiet(fleet, tmp_path, capsys):
    assert fleet.profile().metrics.error_percent < 5
    rng = np.random.default_rng(2)
    played = rng.choice(CLASSES, 20)
    rests = [rng.normal([0, 0, 9.8], 0.03, (100, 3)).round(3) for _ in played]
    stream = np.concatenate(
        [[*gesture(n, rng), *rest] for n, rest in zip(played, rests, strict=True)]
    )
    reader = Reader(fleet.preparation)
    files = [
        File(str(written(tmp_path / name, csv(x))))
        for name, x in (("a.csv", stream), ("b.csv", rests[0]))
    ]
    blocks = list(reader.read(files))
    assert fleet.predict(np.concatenate([b.samples for b in blocks])).tolist() == played.tolist()
    assert "b.csv: the trigger found no event" in capsys.readouterr().err


def test_the_data_is_read_again_with_the_fleets_trigger(fleet, data):
    again = training_samples(fleet)
    assert {x.tobytes() for x in again.x} == {x.tobytes() for x in data.train.x}


def test_the_test_part_has_no_say_in_the_trigger(folder, data, tmp_path):
    rng = np.random.default_rng(3)
    for name in CLASSES:
        written(tmp_path / name / "q_0.csv", csv(100 * gesture(name, rng)))
    first, second = (load_dataset(folder, test, events=True) for test in (folder, tmp_path))
    assert first.trigger == second.trigger and len(second.test) == 3


def test_arrays_and_recordings_that_are_trimmed_to_their_event(tmp_path):
    rng, y = np.random.default_rng(0), np.arange(40) % 2
    x = np.sin(np.arange(400) * rng.uniform(0.3, 0.5, (40, 1)) * (1 + y[:, None]))
    np.savez(tmp_path / "tones.npz", x=x, y=y)
    data = load_dataset(tmp_path / "tones.npz", events=True)
    assert data.trigger.window >= 400 and len(data.train) + len(data.test) == 40


def test_a_window_may_be_given(folder):
    assert load_dataset(folder, events=True, window=128).train.x.shape[1:] == (128, 3)


@pytest.mark.parametrize(
    ("recording", "message"), [(np.ones((8, 1)), "16 or more"), (np.ones((99, 2)), "nothing")]
)
def test_what_can_have_no_trigger_is_refused(recording, message):
    with pytest.raises(UserError, match=message):
        choose_trigger([recording] * 4)
