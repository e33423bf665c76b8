"""Pictures as raw samples, for training and on the device alike."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fewbytes.errors import UserError
from fewbytes.preparation import describe_shape

if TYPE_CHECKING:
    from PIL.Image import Image

SUFFIXES = (".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp")
MAX_PIXELS = 80_000_000
_FORMATS = ("PNG", "JPEG", "BMP", "PPM", "GIF", "TIFF", "WEBP")
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_DRAFT_MARGIN = 8  # a JPEG is decoded at no less than this many times the wanted size
_TAGS = frozenset(("exif", "Raw profile type exif", "xmp", "XML:com.adobe.xmp"))
_GLANCE = 32  # pixels a side, in which colour is looked for


class Look(NamedTuple):
    size: tuple[int, int]  # height and width, upright
    has_colour: bool
    is_deep: bool  # grey of 16 bits


def picture_shape(shape: tuple[int, ...]) -> tuple[int, int, int]:
    """The height, width and channels of samples of this shape, if they are pictures."""
    height, width, channels = (*shape, 1, 1)[:3]
    if len(shape) not in (2, 3) or channels not in _MODES:
        raise UserError(
            f"The model takes {describe_shape(shape)} values, which is not height x width with "
            "1, 3 or 4 channels last; give arrays, or train with such a --shape."
        )
    return height, width, channels


def _fit(image: "Image", shape: tuple[int, ...], keep_16_bits: bool = False) -> NDArray[Any]:
    from PIL import Image

    height, width, channels = picture_shape(shape)
    if image.mode == "F":
        raise ValueError("its floats have no fixed white")
    if image.mode.startswith("I"):  # 16 bits, which Pillow's own conversion would clip
        if keep_16_bits and channels == 1:
            deep = Image.fromarray(np.asarray(image, np.int32))
            deep = deep.resize((width, height), Image.Resampling.BILINEAR)
            return np.asarray(deep).reshape(shape)
        image = Image.fromarray((np.asarray(image).clip(0, 0xFFFF) >> 8).astype(np.uint8))
    if channels < 4 and (image.mode in ("LA", "PA", "RGBA") or "transparency" in image.info):
        # What lies under a transparent pixel is arbitrary; viewers show white there.
        shown = image if image.mode == "RGBA" else image.convert("RGBA")
        image = Image.new(_MODES[channels], image.size, "white")
        image.paste(shown, mask=shown)
    if image.mode != _MODES[channels]:
        image = image.convert(_MODES[channels])
    if image.size != (width, height):
        image = image.resize((width, height), Image.Resampling.BILINEAR)
    return np.asarray(image).reshape(shape)


def fit_frame(frame: NDArray[np.uint8], shape: tuple[int, ...]) -> NDArray[np.uint8]:
    """Pixels [height, width] or [height, width, channels] as a sample of this shape."""
    from PIL import Image

    return _fit(Image.fromarray(frame[:, :, 0] if frame.shape[2:] == (1,) else frame), shape)


@contextmanager
def _opened(stream: BinaryIO, path: str, side: int) -> Iterator["Image"]:
    """The picture upright, and if it is a JPEG perhaps already shrunk towards this side."""
    from PIL import Image, ImageOps, UnidentifiedImageError

    try:
        with warnings.catch_warnings(action="ignore"):
            image = Image.open(stream, formats=_FORMATS)
            if min(image.size) >= 2 * _DRAFT_MARGIN * side:
                image.draft(None, (_DRAFT_MARGIN * side,) * 2)
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            image.load()  # which turns a TIFF, and finds the tags that follow a PNG's pixels
            is_tagged = image.format != "TIFF" and not _TAGS.isdisjoint(image.info)
            is_turned = is_tagged and image.getexif().get(0x0112, 1) != 1
            yield ImageOps.exif_transpose(image) if is_turned else image
    except Image.DecompressionBombError:
        raise UserError(f"{path} has more than {MAX_PIXELS:,} pixels; scale it down.") from None
    except UserError:
        raise
    except Exception as error:  # Pillow's decoders raise many kinds on a damaged file
        reason = "no known format" if isinstance(error, UnidentifiedImageError) else error
        cure = "save it again as PNG or JPEG"
        raise UserError(f"{path} cannot be read as a picture ({reason}); {cure}.") from None


def look_at(stream: BinaryIO, path: str, side: int) -> Look:
    """The size of a JPEG far larger than this side is true only in its proportions."""
    with _opened(stream, path, side) as image:
        has_colour = False
        if image.mode not in ("1", "L", "LA", "F") and not image.mode.startswith("I"):
            has_colour = bool(np.diff(_fit(image, (_GLANCE, _GLANCE, 3)), axis=2).any())
        return Look((image.height, image.width), has_colour, image.mode.startswith("I"))


def decode(
    stream: BinaryIO, path: str, shape: tuple[int, ...], *, keep_16_bits: bool = False
) -> NDArray[Any]:
    """The picture turned upright, in the channels of this shape and stretched to its size.

    It comes as uint8, but for grey of 16 bits that is asked to stay so, which comes as int32.
    """
    with _opened(stream, path, max(picture_shape(shape))) as image:
        return _fit(image, shape, keep_16_bits)
