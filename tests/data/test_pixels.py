"""Depth, transparency, pages and tags, and reading one file as its set was read."""

import json
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

from cbmlib.kit.data.images import open_image
from cbmlib.kit.data.inspection import Inspection
from cbmlib.kit.data.reading import read_sample
from tests.data.test_folders import load
from tests.helpers import picture

GREY = np.stack([np.asarray(picture(seed, "L")) for seed in range(4)]).astype(np.int64)
GREY[:, 0, :2] = 0, 255
GREY[1] //= 2


def png(path, values, depth, transparent=()):
    """Write any depth and number of channels, which Pillow cannot."""
    height, width, channels = np.atleast_3d(values).shape
    bits = (values.reshape(height, -1, 1) >> np.arange(depth)[::-1] & 1).reshape(height, -1)
    chunks = {
        b"IHDR": struct.pack(">IIBB3x", width, height, depth, {1: 0, 2: 4, 3: 2, 4: 6}[channels]),
        b"tRNS": struct.pack(f">{len(transparent)}H", *transparent),
        b"IDAT": zlib.compress(b"".join(b"\0" + np.packbits(row).tobytes() for row in bits)),
        b"IEND": b"",
    }
    parts = [
        struct.pack(">I", len(body)) + name + body + struct.pack(">I", zlib.crc32(name + body))
        for name, body in chunks.items()
        if body or name == b"IEND"
    ]
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(parts))
    return path


def four_files(root, suffix):
    paths = [root / name / f"{index}{suffix}" for name in "ab" for index in range(2)]
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
    return paths


def stored(dataset):
    return np.fromfile(dataset.folder / "pixels.bin", np.uint8).reshape(-1, 16, 16, 3)


@pytest.mark.parametrize(
    ("black", "white", "dtype"),
    [
        (0, 255, np.uint16),
        (0, 1023, np.uint16),
        (0, 4095, np.uint16),
        (0, 65535, np.uint16),
        (29_000, 30_020, np.uint16),
        (-1024, 3056, np.int32),
        (0, 1, np.float32),
        (0, 255, np.float32),
        (-1, 1, np.float32),
    ],
)
def test_a_narrow_range_keeps_its_contrast_by_one_stated_scale(tmp_path, black, white, dtype):
    paths = four_files(tmp_path / "data", ".tif")
    for path, grey in zip(paths, GREY, strict=True):
        Image.fromarray((black + grey * (white - black) / 255).astype(dtype)).save(path)
    dataset = load(tmp_path / "data")
    np.testing.assert_array_equal(stored(dataset)[..., 0], GREY)
    stated = [f"{black} is black, {white} white" in warning for warning in dataset.warnings]
    assert stated == ([] if (black, white) in ((0, 65535), (0, 1)) else [True])
    reading = json.loads(json.dumps(dataset.reading))
    np.testing.assert_array_equal([read_sample(path, reading) for path in paths], stored(dataset))


@pytest.mark.parametrize(("suffix", "options"), [(".png", []), (".tif", [259, 1]), (".tif", [259, 5])])
@pytest.mark.parametrize("white", [4095, 65535])
def test_colour_of_over_eight_bits_is_read_whole(tmp_path, suffix, options, white):
    import cv2

    colours = np.stack([GREY, GREY[::-1], 255 - GREY], -1)
    for path, colour in zip(four_files(tmp_path / "data", suffix), colours, strict=True):
        values = np.rint(colour[..., ::-1] * white / 255).astype(np.uint16)
        cv2.imencode(suffix, values, options)[1].tofile(path)
    np.testing.assert_array_equal(stored(load(tmp_path / "data")), colours)


@pytest.mark.parametrize(
    ("depth", "channels"), [(1, 1), (2, 1), (4, 1), *((d, c) for d in (8, 16) for c in (1, 2, 3, 4))]
)
def test_transparent_is_white_at_every_depth(tmp_path, depth, channels):
    top = 2**depth - 1
    key = top // 3
    values = np.array([[[key] * channels, [top if depth == 1 else 0] * channels]])
    if has_alpha := channels % 2 == 0:
        values[..., -1] = 0, top
    path = png(tmp_path / "a.png", values, depth, () if has_alpha else [key] * channels)
    image = open_image(path, Inspection(lenient=True))  # With one bit, nothing is left to see.
    assert np.asarray(image).tolist() == [[[255] * 3, [255 * (depth == 1)] * 3]]


def test_a_deep_tiff_whose_zero_is_white_is_not_a_negative(tmp_path):
    Image.fromarray(np.array([[0, 65535]], np.uint16)).save(tmp_path / "a.tif", tiffinfo={262: 0})
    assert np.asarray(open_image(tmp_path / "a.tif"))[0, :, 0].tolist() == [255, 0]


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp", ".tif", ".avif"])
def test_every_orientation_is_upright(tmp_path, suffix, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    picture(0).crop((0, 0, 16, 8)).save(path := tmp_path / f"a{suffix}", exif=exif)
    with Image.open(path) as image:
        np.testing.assert_array_equal(open_image(path), ImageOps.exif_transpose(image).convert("RGB"))
    assert open_image(path).size == ((8, 16) if orientation > 4 else (16, 8))


@pytest.mark.parametrize(
    "turn", [struct.pack("<HHIHH", 274, 3, 1, 6, 0), struct.pack("<HHI4s", 274, 2, 2, b"6")]
)
def test_mistyped_tags_do_not_stop_the_turn(tmp_path, turn):
    resolution_as_text = struct.pack("<HHI4s", 282, 2, 3, b"72")
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + turn + resolution_as_text + bytes(4)
    picture(0).rotate(90).save(tmp_path / "a.png", exif=exif)
    np.testing.assert_array_equal(open_image(tmp_path / "a.png"), picture(0))
