import numpy as np
import pytest
from PIL import Image

from fewbytes.errors import UserError
from fewbytes.files import pictures
from fewbytes.files.pictures import decode, fit_frame

GREY = np.random.default_rng(0).integers(0, 256, (6, 9), np.uint8)
# What a camera stores, under each EXIF orientation, for an upright picture.
STORED = {
    1: lambda x: x,
    2: np.fliplr,
    3: lambda x: np.rot90(x, 2),
    4: np.flipud,
    5: np.transpose,
    6: np.rot90,
    7: lambda x: np.rot90(x, 2).T,
    8: lambda x: np.rot90(x, -1),
}


def read_image(path, shape, **options):
    with path.open("rb") as stream:
        return decode(stream, str(path), shape, **options)


@pytest.mark.parametrize(
    ("suffix", "mode"),
    [(".png", mode) for mode in ("L", "LA", "P", "RGB", "RGBA")]
    + [(".bmp", "L"), (".gif", "L"), (".pgm", "L"), (".TIFF", "CMYK")],
)
def test_every_lossless_form_gives_the_same_sample(tmp_path, suffix, mode):
    Image.fromarray(GREY).convert(mode).save(path := tmp_path / f"a{suffix}")
    assert np.array_equal(read_image(path, (6, 9)), GREY)
    assert np.array_equal(read_image(path, (6, 9, 1)), GREY[:, :, None])
    assert np.array_equal(read_image(path, (6, 9, 3)), np.dstack([GREY] * 3))


@pytest.mark.parametrize("suffix", [".png", ".tif", ".pgm"])
def test_sixteen_bits_are_scaled_and_not_clipped(tmp_path, suffix):
    Image.fromarray(GREY.astype(np.uint16) * 257).save(path := tmp_path / f"a{suffix}")
    assert np.array_equal(read_image(path, (6, 9)), GREY)
    assert np.array_equal(read_image(path, (6, 9), keep_16_bits=True), GREY.astype(int) * 257)


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif"])
@pytest.mark.parametrize("orientation", STORED)
def test_pictures_are_turned_upright(tmp_path, suffix, orientation):
    large, exif = np.kron(GREY, np.ones((64, 64), np.uint8)), Image.Exif()
    exif[0x0112] = orientation
    stored = Image.fromarray(np.ascontiguousarray(STORED[orientation](large)))
    stored.save(path := tmp_path / f"a{suffix}", exif=exif)
    assert np.abs(read_image(path, (6, 9)).astype(int) - fit_frame(large, (6, 9))).max() <= 2


def test_colour_is_rgb_with_channels_last(tmp_path):
    Image.new("RGB", (50, 20), (200, 100, 0)).save(tmp_path / "a.png")
    assert read_image(tmp_path / "a.png", (2, 3, 3)).tolist() == [[[200, 100, 0]] * 3] * 2


def test_shrinking_averages_instead_of_picking():
    stripes = np.tile(np.array([0, 254], np.uint8), (64, 32))
    assert np.abs(fit_frame(stripes, (4, 4)).astype(int) - 127).max() <= 2


def test_transparent_pixels_are_white(tmp_path):
    Image.fromarray(np.dstack([np.zeros_like(GREY)] * 3 + [GREY])).save(tmp_path / "ink.png")
    assert np.array_equal(read_image(tmp_path / "ink.png", (6, 9)), 255 - GREY)


def test_bad_pictures(tmp_path, monkeypatch):
    Image.fromarray(GREY).save(path := tmp_path / "a.png")
    with pytest.raises(UserError, match="takes 54 values, which is not height x width"):
        read_image(path, (54,))
    monkeypatch.setattr(pictures, "MAX_PIXELS", 53)
    with pytest.raises(UserError, match="more than 53 pixels"):
        read_image(path, (6, 9))
    monkeypatch.undo()
    for content in (path.read_bytes()[:70], b"", b"text"):
        path.write_bytes(content)
        with pytest.raises(UserError, match=r"a\.png cannot be read as a picture"):
            read_image(path, (6, 9))
