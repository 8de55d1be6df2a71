"""Writes small image files of many kinds, and what real TensorFlow reads from them, to `decoded.npz`.

tf115/bin/python tests/files/images/make.py
"""

import io
import os
import struct
import zlib

import numpy as np
import tensorflow as tf
from PIL import Image

RANDOM = np.random.RandomState(0)
PIXELS = np.array(Image.fromarray(RANDOM.randint(256, size=(3, 3, 4), dtype=np.uint8)).resize((11, 9), Image.BICUBIC))
CALLS = {
    "jpeg": ["decode_jpeg, dct_method='INTEGER_ACCURATE'", "decode_jpeg, fancy_upscaling=False", "extract_jpeg_shape"],
    "png": ["decode_png", "decode_png, 0, tf.uint16", "decode_png, 1, tf.uint16", "decode_png, 4", "decode_jpeg, 3"],
    "gif": ["decode_gif", "decode_png, 3", "decode_image, expand_animations=False"],
    "bmp": ["decode_bmp"],
}
CALLS["jpeg"] += ["decode_png, 1", "decode_jpeg, 3", "decode_jpeg, 1, 4", "decode_and_crop_jpeg, [1, 2, 5, 4], 1"]
CALLS["jpeg"] += ["decode_jpeg, 1, try_recover_truncated=True", "decode_jpeg, 1, acceptable_fraction=0.1", "is_jpeg"]
CALLS["png"] += ["decode_png, 1", "decode_image, 3, tf.float32"]


def saved(mode, kind, **options):
    stored = io.BytesIO()
    Image.fromarray(PIXELS if "A" in mode else PIXELS[..., :3]).convert(mode).save(stored, kind, **options)
    return stored.getvalue()


def with_chunk(png, chunk):
    return png[:33] + struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) + png[33:]


def files(session):
    turned = Image.Exif()
    turned[274] = 6
    found = {f"{mode}.jpeg": saved(mode, "JPEG") for mode in ("RGB", "L", "CMYK")}
    found["full colour, progressive.jpeg"] = saved("RGB", "JPEG", subsampling=0, progressive=True)
    found["turned by EXIF.jpeg"] = saved("L", "JPEG", exif=turned.tobytes())
    tall = np.tile(PIXELS[..., :1], (4, 1, 1))
    found["tall and cut short.jpeg"] = session.run(tf.image.encode_jpeg(tall, quality=50, optimize_size=True))[:-40]
    found["with trailing bytes.jpeg"] = found["L.jpeg"] + b"\r\n"
    found.update({f"{mode}.png": saved(mode, "PNG") for mode in ("1", "L", "LA", "P", "RGB", "RGBA")})
    found["clear palette entry.png"] = saved("P", "PNG", transparency=saved_index())
    found["clear colour.png"] = with_chunk(found["RGB.png"], b"tRNS" + PIXELS[0, 0, :3].astype(">u2").tobytes())
    for depth in 1, 2, 3, 4:
        deep = RANDOM.randint(1 << 16, size=(2, 3, depth), dtype=np.uint16)
        found[f"16 bits, {depth}.png"] = session.run(tf.image.encode_png(deep))
    found["still.gif"] = saved("L", "GIF")
    found["moving.gif"] = saved("L", "GIF", save_all=True, append_images=[Image.fromarray(PIXELS[..., 1])])
    found.update({f"{mode}.bmp": saved(mode, "BMP") for mode in ("L", "RGB", "RGBA")})
    return found


def saved_index():
    return Image.fromarray(PIXELS[..., :3]).convert("P").getpixel((0, 0))


def main():
    arrays = {}
    with tf.Session() as session:
        for name, data in files(session).items():
            arrays[name] = np.frombuffer(data, np.uint8)
            for call in [*CALLS[name.rpartition(".")[2]], "decode_image"]:
                function, _, arguments = call.partition(",")
                try:
                    arrays[f"{name}: {call}"] = session.run(eval(f"tf.image.{function}(data, {arguments})"))
                except tf.errors.InvalidArgumentError:
                    arrays[f"{name}: {call}"] = "refused"
    np.savez_compressed(os.path.join(os.path.dirname(__file__), "decoded.npz"), **arrays)


main()
