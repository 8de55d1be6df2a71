"""Input pipelines of tf.data, read to their end. Real TensorFlow runs this file too, so it suits Python 3.7.

stillflow run --tf 1.15 benchmarks/pipelines.py ADULT_CSV [WORD]
tf115/bin/python benchmarks/pipelines.py ADULT_CSV [WORD]

The file holds records of the census data set, without a header. WORD picks the pipelines that have it in their names.
"""

import os
import sys
import tempfile
import time

import numpy as np
import tensorflow as tf
from timing import peak_megabytes

Dataset = tf.data.Dataset
DEFAULTS = [[0], [""], [0], [""], [0], [""], [""], [""], [""], [""], [0], [0], [0], [""], [""]]
RANDOM = np.random.RandomState(0)


def arrays(rows, width, buffer, batch, epochs):
    data = RANDOM.randint(255, size=(rows, width), dtype=np.uint8).astype(np.float32), RANDOM.randint(10, size=rows)
    return Dataset.from_tensor_slices(data).shuffle(buffer).repeat(epochs).batch(batch)


def mapped_images():
    def prepare(image, label):
        noise = tf.random_uniform([], 0.9, 1.1)
        return tf.reshape(tf.cast(image, tf.float32) / 255 * noise, [28, 28, 1]), tf.one_hot(label, 10)

    data = RANDOM.randint(255, size=(60000, 784), dtype=np.uint8), RANDOM.randint(10, size=60000)
    return Dataset.from_tensor_slices(data).shuffle(10000).map(prepare).batch(128)


def census(path):
    def parse(line):
        columns = tf.decode_csv(line, DEFAULTS)
        return dict(enumerate(columns[:-1])), tf.equal(columns[-1], " >50K")

    return tf.data.TextLineDataset(path).shuffle(10000).map(parse).batch(128)


def sentences():
    words = [f"w{number}" for number in range(5000)]
    lines = [" ".join(words[n] for n in RANDOM.randint(5000, size=size)) for size in RANDOM.randint(3, 40, size=30000)]
    table = tf.contrib.lookup.index_table_from_tensor(words)
    dataset = Dataset.from_tensor_slices(lines).map(lambda line: table.lookup(tf.string_split([line]).values))
    return dataset.map(lambda ids: (ids, tf.size(ids))).padded_batch(64, ([None], []))


def examples(path):
    with tf.python_io.TFRecordWriter(path) as writer:
        for number in range(30000):
            example = tf.train.Example()
            example.features.feature["label"].int64_list.value.append(number % 10)
            example.features.feature["image"].bytes_list.value.append(RANDOM.bytes(784))
            writer.write(example.SerializeToString())

    def parse(record):
        wanted = {"label": tf.FixedLenFeature([], tf.int64), "image": tf.FixedLenFeature([], tf.string)}
        found = tf.parse_single_example(record, wanted)
        return tf.cast(tf.decode_raw(found["image"], tf.uint8), tf.float32), found["label"]

    return tf.data.TFRecordDataset(path).map(parse).shuffle(1000).batch(128)


def augmented():
    def distort(image):
        image = tf.image.resize_image_with_crop_or_pad(tf.cast(image, tf.float32), 40, 40)
        image = tf.image.random_flip_left_right(tf.random_crop(image, [32, 32, 3]))
        image = tf.image.random_contrast(tf.image.random_brightness(image, 63), 0.2, 1.8)
        return tf.image.per_image_standardization(image)

    images = RANDOM.randint(255, size=(10000, 32, 32, 3), dtype=np.uint8)
    return Dataset.from_tensor_slices(images).repeat(2).map(distort).batch(128)


def photographs():
    def load(contents):
        return tf.image.resize_images(tf.image.decode_jpeg(contents, 3), [224, 224]) / 255

    files = []
    for height, width in RANDOM.randint(300, 500, size=(20, 2)):
        shapes = tf.image.resize_images(RANDOM.rand(30, 30, 3) * 235, [int(height), int(width)])
        files.append(tf.image.encode_jpeg(tf.cast(shapes + RANDOM.rand(height, width, 1) * 20, tf.uint8), quality=85))
    return Dataset.from_tensor_slices(tf.get_default_session().run(files)).repeat(40).map(load).batch(32)


def generated():
    rows = RANDOM.rand(30000, 20)
    return Dataset.from_generator(lambda: iter(rows), tf.float32, [20]).batch(32)


def copies(source, path, count):
    with open(source) as file:
        lines = [line for line in file if line.count(",") == len(DEFAULTS) - 1]
    with open(path, "w") as file:
        for _ in range(count):
            file.writelines(lines)
    return path


def measure(name, make):
    with tf.Graph().as_default(), tf.Session() as session:
        iterator = make().make_initializable_iterator()
        batch, count = iterator.get_next(), 0
        session.run(tf.tables_initializer())
        start, cpu = time.perf_counter(), time.process_time()
        session.run(iterator.initializer)
        try:
            while True:
                session.run(batch)
                count += 1
        except tf.errors.OutOfRangeError:
            times = f"{time.perf_counter() - start:.3f} s, {time.process_time() - cpu:.3f} s of CPU"
    print(f"{name}: {count} batches in {times}, peak so far {peak_megabytes():.0f} MB")


def main(adult, word=""):
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "data")
        # The peak only rises, so the pipelines that stream go first.
        pipelines = {
            "census lines, decode_csv": lambda: census(copies(adult, path, 1)),
            "census lines, ten times the rows": lambda: census(copies(adult, path, 10)),
            "census, CsvDataset": lambda: tf.data.experimental.CsvDataset(copies(adult, path, 1), DEFAULTS).batch(128),
            "records, parse_single_example": lambda: examples(path),
            "sentences, looked up and padded": sentences,
            "generator": generated,
            "narrow arrays, shuffled": lambda: arrays(30000, 14, 30000, 32, 5),
            "wide arrays, shuffled": lambda: arrays(60000, 784, 10000, 128, 3),
            "arrays of images, mapped": mapped_images,
            "small images, augmented": augmented,
            "JPEG images, decoded and resized": photographs,
        }
        for name, make in pipelines.items():
            if word in name:
                measure(name, make)


main(*sys.argv[1:])
