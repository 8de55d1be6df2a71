"""Image files against what real TensorFlow read from them, bad files, and image ops in stored graphs."""

import contextlib
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import stillflow as tf
from stillflow.formats import images

RECORDED = dict(np.load(Path(__file__).parent / "files" / "images" / "decoded.npz"))
FILES = {name: array.tobytes() for name, array in RECORDED.items() if ":" not in name}


def run(build):
    with tf.Graph().as_default(), tf.Session() as session:
        return session.run(build())


@pytest.mark.parametrize("case", sorted(RECORDED.keys() - FILES.keys()))
def test_a_file_is_read_as_tensorflow_reads_it(case):
    name, call = case.split(": ")
    (function, _, arguments), expected = call.partition(","), RECORDED[case]

    def decode():
        return eval(f"tf.image.{function}(data, {arguments})", {"tf": tf, "data": FILES[name]})

    if case == "1.png: decode_png, 4":  # TensorFlow's opaque alpha is 1 there.
        expected = expected * np.uint8([1, 1, 1, 255])
    if expected.dtype.kind != "U" and not ("cut short" in name and "crop" in call):
        found = run(decode)
        if "cut short" in name and "recover" in call:  # Past the cut, TensorFlow gives noise.
            assert (found[-1] == 128).all()
            found[24:] = expected[24:]
        assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
        is_inexact = name == "RGB.jpeg" and call in ("decode_jpeg, 3", "decode_image")
        np.testing.assert_allclose(found, expected, 1e-6, 4 * is_inexact)
    elif name == "CMYK.jpeg":  # TensorFlow cannot make it grey.
        assert run(decode).shape[-1] == 1
    else:
        with pytest.raises(tf.errors.InvalidArgumentError, match=r"cut short|2 frames"):
            run(decode)


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.sampled_from(sorted(FILES)), st.integers(0, 700), st.binary(max_size=2), st.booleans())
def test_a_damaged_file_gives_pixels_or_a_value_error(name, place, junk, cut):
    data = FILES[name]
    place %= len(data)
    with contextlib.suppress(ValueError):
        damaged = data[:place] + junk + (b"" if cut else data[place + len(junk) :])
        assert images.frames(damaged, 3).shape[3:] == (3,)


@pytest.mark.parametrize("name", ["RGB.png", "still.gif", "RGB.bmp"])
def test_a_file_that_is_cut_short_says_so(name):
    with pytest.raises(tf.errors.InvalidArgumentError, match="damaged or cut short"):
        run(lambda: tf.image.decode_image(FILES[name][:-60]))


def test_a_huge_image_is_refused_by_its_header():
    data = FILES["RGB.png"]
    header = b"IHDR" + struct.pack(">II", 50000, 50000) + data[24:29]
    with pytest.raises(tf.errors.InvalidArgumentError, match="too large: 50000 x 50000"):
        run(lambda: tf.image.decode_png(data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]))


def test_a_bad_file_costs_a_pipeline_only_its_own_element():
    def decoded():
        files = tf.data.Dataset.from_tensor_slices([FILES["L.jpeg"], b"<html>", FILES["RGB.png"]])
        small = files.map(lambda data: tf.image.resize_images(tf.image.decode_jpeg(data, 3), [2, 2]))
        return small.apply(tf.data.experimental.ignore_errors()).batch(3).make_one_shot_iterator().get_next()

    assert run(decoded).shape == (2, 2, 2, 3)


def test_the_height_and_width_may_be_separate_arguments_as_before_0_11():
    x = np.arange(6, dtype=np.float32).reshape(2, 3, 1)
    resize = tf.image.resize_images
    new, *old = run(lambda: [resize(x, [4, 2], 1), resize(x, 4, 2, 1), resize(x, new_height=4, new_width=2, method=1)])
    np.testing.assert_array_equal(old, [new, new])


def test_a_detector_s_ops_survive_being_written_and_imported():
    with tf.Graph().as_default() as graph, tf.Session() as session:
        x = tf.image.convert_image_dtype(tf.image.decode_image(FILES["RGB.png"], 3, expand_animations=False), "float32")
        x = tf.image.adjust_hue(tf.image.adjust_contrast(x, 1.2), 0.1)[None]
        boxes = [[0.0, 0.0, 0.5, 0.5], [0.0, 0.0, 0.6, 0.5]]
        resized = [tf.image.resize_images(x, [3, 4], method, True) for method in range(4)]
        resized += [tf.compat.v2.image.resize(x, [3, 4], "gaussian"), tf.contrib.image.rotate(x, 0.3)]
        resized += [tf.image.crop_and_resize(x, boxes, [0, 0], [2, 2])]
        outputs = [
            *resized,
            *tf.gradients(resized[:3] + resized[4:], x),
            tf.image.non_max_suppression(boxes, [1, 2], 2),
        ]
        outputs += tf.image.sample_distorted_bounding_box([9, 11, 3], [boxes], seed=1)
        expected = session.run(outputs)
    imported = run(lambda: tf.import_graph_def(graph.as_graph_def(), return_elements=[y.name for y in outputs]))
    for found, wanted in zip(imported, expected, strict=True):
        np.testing.assert_allclose(found, wanted, 1e-6)
