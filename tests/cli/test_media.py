import io
from contextlib import suppress

import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.lib.format import write_array_header_1_0
from PIL import Image

from offchip import InputError, Spec
from offchip.jobs import results
from offchip.jobs.fitting import fit
from offchip.jobs.given import Typed, read_given
from offchip.media import audio, images, tensors
from offchip.media.literals import parse_literal
from offchip.spec import Interface

FLOAT = np.dtype(np.float32)


def ignore(message):
    pass


def fitted(image, spec, note=ignore, **saving):
    file = io.BytesIO()
    image.save(file, **{"format": "PNG"} | saving)
    return images.fit_picture(images.read_picture(file, "picture"), spec, None, note)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("+1.", 1.0),
        ("1E-3", 0.001),
        ("\N{MINUS SIGN}2", -2),
        (" TRUE ", True),
        ("'[1, 2,]'", [1, 2]),
        ("(1,\N{NO-BREAK SPACE}2)", [1, 2]),
        ("[[1. 2.]\n [3. -inf]]", [[1, 2], [3, -np.inf]]),
        ("[]", []),
        ("[16777217]", [16777217]),
    ],
)
def test_literals(text, value):
    assert parse_literal(text).tolist() == value


@pytest.mark.parametrize(
    "text", ["1,000", "1 2", "[1,,2]", "[1,", "[1]]", "[1][2]", "[[1],2]", "[a]", "[" * 999]
)
def test_doubtful_literals_are_refused(text):
    with pytest.raises(InputError):
        parse_literal(text)


@settings(derandomize=True, max_examples=300, database=None)
@given(st.text("[](),; -+.e019naift²٣"))
def test_any_text_is_numbers_a_file_name_or_refused(text):
    try:
        value = parse_literal(text)
    except InputError:
        return
    assert value is None or value.dtype.kind in "bif"


@pytest.mark.parametrize(
    ("declared", "typed", "shape"),
    [
        ((1, None), (3,), (1, 3)),
        ((1, None, 1), (3,), (1, 3, 1)),
        ((None, 3), (3,), (1, 3)),
        ((2, 3), (6,), (2, 3)),
        ((1, 2, 3), (3, 2), (1, 3, 2)),  # left for predict to refuse, not scrambled
    ],
)
def test_a_list_may_leave_out_axes(declared, typed, shape):
    interface = Interface({"x": Spec("x", FLOAT, declared)}, {})
    assert fit({"x": Typed(np.ones(typed))}, interface, {}, ignore)["x"].shape == shape


def test_a_header_that_claims_petabytes_allocates_nothing():
    file = io.BytesIO()
    write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": (2**50,)})
    with pytest.raises(InputError, match="cut short"):
        tensors.read_npy(io.BytesIO(file.getvalue()), file.tell(), "x.npy")


def test_a_photo_is_turned_upright():
    exif = Image.Exif()
    exif[0x0112] = 6  # to be shown a quarter turn clockwise
    stored = Image.fromarray(np.array([[1, 2, 3], [4, 5, 6]], np.uint8))
    upright = fitted(stored, Spec("x", FLOAT, (1, 1, 3, 2), image="L"), exif=exif)
    assert np.asarray(upright).tolist() == [[4, 1], [5, 2], [6, 3]]


@pytest.mark.parametrize(
    ("mode", "colour", "saving", "rgb"),
    [
        ("L", 9, {}, (9, 9, 9)),
        ("1", 1, {}, (255, 255, 255)),
        ("I;16", 257 * 100, {}, (100, 100, 100)),
        ("I;16", 257 * 100, {"format": "PPM"}, (100, 100, 100)),
        ("RGBA", (0, 0, 0, 0), {}, (255, 255, 255)),
        ("LA", (0, 51), {}, (204, 204, 204)),
        ("P", 0, {"transparency": 0}, (255, 255, 255)),
        ("CMYK", (0, 255, 255, 0), {"format": "TIFF"}, (255, 0, 0)),
    ],
)
def test_pictures_are_read_as_a_viewer_shows_them(mode, colour, saving, rgb):
    spec = Spec("x", FLOAT, (1, 3, 2, 2), image="BGR")
    assert fitted(Image.new(mode, (2, 2), colour), spec, **saving).getpixel((0, 0)) == rgb


@pytest.mark.parametrize(
    ("limits", "size"),
    [
        ({"shape": (1, 3, 8, 16)}, (16, 8)),
        ({"enumerated": ((1, 3, 8, 8), (1, 3, 96, 192), (1, 3, 192, 96))}, (192, 96)),
        ({"ranges": ((1, 1), (3, 3), (8, 64), (8, 64))}, (64, 32)),
        ({"ranges": ((1, 1), (3, 3), (150, None), (8, None))}, (300, 150)),
    ],
)
def test_pictures_are_resized_to_the_nearest_allowed_size(limits, size):
    spec = Spec("x", FLOAT, **{"shape": (1, 3, None, None), "image": "RGB"} | limits)
    notes = []
    assert fitted(Image.new("RGB", (200, 100)), spec, notes.append).size == size
    assert f"from 200x100 to {size[0]}x{size[1]}" in notes[0]


@pytest.mark.parametrize(
    ("values", "span"),
    [([0, 1.02], (0, 1)), ([-0.8, 0.9], (-1, 1)), ([3, 200], (0, 255)), ([2, 9, np.nan], (2, 9))],
)
def test_the_span_in_which_a_tensor_is_drawn(values, span):
    assert images.likely_span(np.array(values)) == span


@pytest.mark.parametrize(
    ("dtype", "shape", "expected"),
    [
        (FLOAT, (1, None), [[0.25, 0, 0.5]]),
        (FLOAT, (None, None), [[0.25, 0, 0.5]]),
        (FLOAT, (1, 4, 1), [[[0.25], [0], [0.5], [0]]]),
        (FLOAT, (1, 2, 3), [[[0.5, 1, 0.5], [0, -1, 0.5]]]),
        (FLOAT, (None, 2), [[0.5, 0], [1, -1], [0.5, 0.5]]),
        (np.dtype(np.int32), (3,), [8192, 0, 16384]),
    ],
)
def test_stereo_is_mixed_down_unless_the_input_takes_it(dtype, shape, expected):
    sound = audio.Sound(np.array([[0.5, 0], [1, -1], [0.5, 0.5]], np.float32), 8000, "clip")
    assert audio.fit_sound(sound, Spec("x", dtype, shape), None, ignore).tolist() == expected


def test_chunks_overlap():
    sound = audio.Sound(np.arange(1.0, 8).reshape(-1, 1), 8000, "clip")
    chunks = audio.cut_sound(sound, Spec("x", FLOAT, (4,)), None, 1, ignore)
    assert np.array(chunks).tolist() == [[0, 1, 2, 3], [3, 4, 5, 6], [6, 7, 0, 0]]


@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_an_image_output_is_saved_as_it_is(tmp_path, mode):
    image = Image.fromarray(np.arange(9, dtype=np.uint8).reshape(1, 3, 3)).convert(mode)
    spec = Spec("y", FLOAT, (1, len(mode), 1, 3), image=mode)
    found = {
        "map": results.Result(Spec("map", FLOAT, (4, 4)), np.zeros((4, 4))),
        "y": results.Result(spec, results.as_array(image, spec)),
    }
    target = results.parse_target(str(tmp_path / "out.png"))
    assert results.write(target, found, None, ignore) == ["y"]
    np.testing.assert_array_equal(Image.open(target.path), image)


@pytest.mark.filterwarnings("ignore::UserWarning", "error::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("kind", ["npy", "npz", "PNG", "JPEG", "AVIF", "WAV", "AIFF", "MP3"])
def test_a_damaged_file_is_read_or_refused(tmp_path, kind):
    rng = np.random.default_rng(0)
    path = tmp_path / "input.raw"  # a name that soundfile would take for a format
    with path.open("wb") as file:
        if kind.startswith("np"):
            (np.save if kind == "npy" else np.savez_compressed)(file, rng.random(6))
        elif kind in soundfile.available_formats():
            soundfile.write(file, rng.random(300), 16000, format=kind)
        else:
            Image.fromarray(rng.integers(0, 256, (9, 9, 3), np.uint8)).save(file, kind)
    whole = np.fromfile(path, np.uint8)
    arguments = [str(path)], Interface({"x": Spec("x", FLOAT, None)}, {}), ignore
    assert list(read_given(*arguments)) == ["x"]
    for _ in range(40):
        damaged = whole[: rng.choice([len(whole), rng.integers(1, len(whole))])].copy()
        damaged[rng.integers(len(damaged))] = rng.integers(256)
        damaged.tofile(path)
        with suppress(InputError):
            assert list(read_given(*arguments)) == ["x"]
