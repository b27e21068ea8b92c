import os
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.lib.format import write_array_header_1_0
from PIL import Image

import offchip
from offchip import InputError, Spec
from offchip.jobs.reading.fitting import fit
from offchip.jobs.reading.pictures import fit_picture
from offchip.jobs.reading.sounds import cut_sound, fit_sound
from offchip.jobs.running import Result
from offchip.jobs.writing.layouts import likely_span
from offchip.jobs.writing.saving import save
from offchip.jobs.writing.targets import Target
from offchip.media.audio import WavWriter
from offchip.media.content import as_array, read_file
from offchip.media.literals import Numbers, parse_literal
from offchip.spec import Interface

FLOAT = np.dtype(np.float32)


def ignore(message):
    pass


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def fitted(image, spec, note=ignore, **saving):
    image.save("picture", **{"format": "PNG"} | saving)
    return fit_picture(read_file("picture"), spec, None, note)


def sound_of(samples):
    soundfile.write("clip.wav", np.float32(samples), 8000, "FLOAT")
    return read_file("clip.wav")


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
    assert parse_literal(text).array.tolist() == value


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
    assert value is None or value.array.dtype.kind in "bif"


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
    assert fit({"x": Numbers(np.ones(typed))}, interface, {}, ignore)["x"].shape == shape


def test_a_header_that_claims_petabytes_allocates_nothing():
    with Path("x.npy").open("wb") as file:
        write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": (2**50,)})
    with pytest.raises(InputError, match="cut short"):
        read_file("x.npy")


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
    assert likely_span(np.array(values)) == span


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
    sound = sound_of([[0.5, 0], [1, -1], [0.5, 0.5]])
    assert fit_sound(sound, Spec("x", dtype, shape), None, ignore).tolist() == expected


def test_chunks_overlap():
    sound = sound_of(np.arange(1, 8))
    chunks = cut_sound(sound, Spec("x", FLOAT, (4,)), None, 1, ignore)
    assert np.array(list(chunks.read())).tolist() == [[0, 1, 2, 3], [3, 4, 5, 6], [6, 7, 0, 0]]


@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_an_image_output_is_saved_as_it_is(tmp_path, mode):
    image = Image.fromarray(np.arange(9, dtype=np.uint8).reshape(1, 3, 3)).convert(mode)
    spec = Spec("y", FLOAT, (1, len(mode), 1, 3), image=mode)
    found = {
        "map": Result(Spec("map", FLOAT, (4, 4)), np.zeros((4, 4))),
        "y": Result(spec, np.asarray(image)),
    }
    target = Target(tmp_path / "out.png", None)
    assert save([found], [target], None, ignore).contents == {target: ["y"]}
    np.testing.assert_array_equal(Image.open(target.path), image)


def test_sound_is_read_by_a_pillow_without_avif(monkeypatch):
    Image.init()
    monkeypatch.delitem(Image.OPEN, "AVIF", raising=False)
    soundfile.write("clip.wav", np.zeros(8), 16000)
    assert read_file("clip.wav").rate == 16000


@pytest.mark.filterwarnings("ignore::UserWarning", "error::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize(
    "kind",
    [
        "npy",
        "npz",
        "PNG",
        "JPEG",
        "AVIF",
        "WAV",
        "AIFF",
        "MP3",
        "FLAC",
        "TIFF",
        "safetensors",
        "csv",
        "json",
    ],
)
def test_a_damaged_file_is_read_or_refused(tmp_path, kind):
    if kind == "AVIF" and ".avif" not in Image.registered_extensions():
        pytest.skip("this Pillow has no AVIF")
    rng = np.random.default_rng(0)
    path = tmp_path / "input.raw"  # a name that soundfile would take for a format
    with path.open("wb") as file:
        if kind.startswith("np"):
            (np.save if kind == "npy" else np.savez_compressed)(file, rng.random(6))
        elif kind == "safetensors":
            file.write(safetensors.numpy.save({"x": rng.random(6)}))
        elif kind in ("csv", "json"):
            file.write(b'a;"b"\n1,5;2\n3;4\n' if kind == "csv" else b'{"x": [[1.5, 2], [3, 4]]}')
        elif kind in soundfile.available_formats():
            soundfile.write(file, rng.random(300), 16000, format=kind)
        else:
            Image.fromarray(rng.integers(0, 256, (9, 9, 3), np.uint8)).save(file, kind)
    whole = np.fromfile(path, np.uint8)

    def read():
        content = read_file(str(path))
        if kind == "csv" and hasattr(content, "rows"):
            return [content.array(list(content.names))]
        items = [read() for read in content.values()] if isinstance(content, dict) else [content]
        return [as_array(item) for item in items]

    assert len(read()) == 1
    for _ in range(40):
        damaged = whole[: rng.choice([len(whole), rng.integers(1, len(whole))])].copy()
        damaged[rng.integers(len(damaged))] = rng.integers(256)
        damaged.tofile(path)
        with suppress(InputError):
            assert len(read()) <= 1


RAMP = np.linspace(0, 1, 16).reshape(4, 4)


@pytest.mark.parametrize(
    ("dtype", "white", "saving"),
    [
        ("f4", 1, {"format": "TIFF"}),
        ("f4", 1, {"format": "PPM"}),
        ("f4", 255, {"format": "TIFF"}),
        ("f4", 65_535, {"format": "TIFF"}),
        ("i4", 255, {"format": "TIFF"}),
        ("i4", 65_535, {"format": "TIFF"}),
        ("i4", 2**31 - 1, {"format": "TIFF"}),
        ("u2", 65_535, {"format": "PNG"}),
        (">u2", 65_535, {"format": "TIFF"}),
    ],
)
def test_a_deep_picture_runs_from_black_to_white(dtype, white, saving):
    image, notes = Image.fromarray((RAMP * white + 1e-9).astype(dtype)), []
    grey = fitted(image, Spec("x", FLOAT, (1, 1, 4, 4)), notes.append, **saving)
    np.testing.assert_allclose(grey[0, 0], RAMP, atol=1e-6)
    assert f"0 as black and {white:,} as white" in notes[0]
    colour = fitted(image, Spec("x", FLOAT, (1, 4, 4, 3)), **saving)
    np.testing.assert_allclose(colour[0], np.dstack([RAMP] * 3), atol=1e-6)
    pixels = fitted(image, Spec("x", FLOAT, (1, 3, 4, 4), image="RGB"), **saving)
    np.testing.assert_array_equal(np.asarray(pixels)[..., 1], np.arange(16).reshape(4, 4) * 17)


@pytest.mark.parametrize(
    ("stored", "tag", "old", "new"),
    [
        (np.uint32([[0, 2**32 - 1]] * 2).view(np.int32), 339, 2, 1),  # unsigned
        (np.uint16([[65_535, 0]] * 2), 262, 1, 0),  # white is zero
    ],
)
def test_what_a_tiffs_tags_say_of_its_values(stored, tag, old, new):
    Image.fromarray(stored).save("a.tif")
    before, after = (np.uint16([tag, 3, 1, 0, value]).tobytes() for value in (old, new))
    Path("a.tif").write_bytes(Path("a.tif").read_bytes().replace(before, after))
    pixels = fit_picture(read_file("a.tif"), Spec("x", FLOAT, (2, 2)), None, ignore)
    assert pixels.tolist() == [[0, 1], [0, 1]]


@pytest.mark.parametrize(("low", "high"), [(-1, 1), (0, 3), (0, 1000), (0, np.nan), (0, 1e12)])
def test_floats_of_no_usual_range_are_refused_unless_the_input_takes_any(low, high):
    image = Image.fromarray(np.float32([[low, high]] * 2))
    with pytest.raises(
        InputError, match=f"cannot tell what is black.* to {high:g}".replace("+", ".")
    ):
        fitted(image, Spec("x", FLOAT, (2, 2)), format="TIFF")
    depths = fitted(image, Spec("x", FLOAT, (1, 1, 2, 2), image="F"), format="TIFF")
    np.testing.assert_array_equal(depths, image)


def test_a_dark_picture_of_16_bits_is_pointed_out():
    notes = []
    fitted(Image.new("I;16", (2, 2), 200), Spec("x", FLOAT, (2, 2)), notes.append)
    assert "nearly black: its brightest value is 200" in notes[0]


def test_predict_takes_a_deep_picture_as_the_command_does(examples):
    model = offchip.load(examples / "digits.mlpackage")
    seven = Image.open(examples / "seven.png").convert("L").resize((28, 28))
    for deep in np.float32(seven) / 255, np.int32(seven) * 257:
        assert model.predict({"image": Image.fromarray(deep)}) == model.predict({"image": seven})


def test_a_flac_of_unknown_length():
    samples = np.random.default_rng(0).integers(-32768, 32768, 70_000, np.int16)
    soundfile.write("piped.flac", samples, 8000)
    data = bytearray(Path("piped.flac").read_bytes())
    data[22:42] = bytes(20)  # the count and the checksum, which an encoder in a pipe cannot know
    Path("piped.flac").write_bytes(data)
    found = fit_sound(read_file("piped.flac"), Spec("x", FLOAT, (None,)), None, ignore)
    np.testing.assert_array_equal(found, samples / 32768)


def test_a_clip_that_shrinks_while_it_is_read():
    chunks = cut_sound(sound_of(np.ones(8)), Spec("x", FLOAT, (4,)), None, 0, ignore)
    sound_of(np.ones(4))
    with pytest.raises(InputError, match="changed while it was being read"):
        list(chunks.read())


@pytest.mark.skipif(sys.platform == "win32", reason="needs a sparse file")
def test_a_wav_past_4_gib_is_rf64():
    frames = 2**29 + 5
    with Path("long.wav").open("wb") as file:
        writer = WavWriter(file, frames, 2, 48_000)
        file.seek((frames - 1) * 8, os.SEEK_CUR)
        writer.write(np.float32([[0.25, -2]]))
    info = soundfile.info("long.wav")
    assert (info.format, info.frames, info.samplerate) == ("RF64", frames, 48_000)
    assert soundfile.read("long.wav", start=-1)[0].tolist() == [[0.25, -2]]
    Path("long.wav").unlink()
