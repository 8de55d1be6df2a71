"""Hands a SavedModel that reads CSV lines through tables between TensorFlow 1.15 and stillflow.

`relay.py write FOLDER` makes one, and `relay.py check FOLDER` loads one and holds it to the outputs stored in it.
Either runs it; TensorFlow made the folder `tf115` beside it.
"""

import json
import os
import sys
import tempfile

LINES = ["red,big dog,3", "teal,Small cat,", '"blue",dog,40']


def outputs(session):
    names = "colour", "words", "seen", "weight", "crossed", "looped"
    return {name: session.run(name + ":0", {"lines:0": LINES}).tolist() for name in names}


def model(tf, vocabulary):
    lookup = tf.contrib.lookup
    colour, text, age = tf.decode_csv(tf.placeholder(tf.string, [None], "lines"), ["", "", tf.constant(7, tf.int64)])
    tf.identity(lookup.index_table_from_file(vocabulary, num_oov_buckets=5).lookup(colour), "colour")
    words = lookup.index_table_from_tensor(["dog", "cat", "small"])
    tokens = tf.string_split(tf.strings.lower(text))
    tf.sparse.to_dense(words.lookup(tokens), -2, name="words")
    tf.identity(tf.map_fn(words.lookup, text, tf.int64), "looped")
    tf.identity(tf.sparse.cross_hashed([tokens, age[:, None]], 1000).values, "crossed")
    seen = lookup.MutableHashTable(tf.string, tf.int64, -1, name="seen_colours")
    weights = lookup.MutableDenseHashTable(tf.int64, tf.float32, [0.0, 0.0], -1, -2, 4, name="weights")
    tf.identity(seen.lookup(colour), "seen")
    tf.identity(weights.lookup(age) * tf.Variable(2.0), "weight")
    return [seen.insert(["teal"], tf.constant([9], tf.int64)), weights.insert(age, [[1.0, 2], [3, 4], [5, 6]])]


def write(tf, folder):
    with tempfile.TemporaryDirectory() as scratch, tf.Graph().as_default(), tf.Session() as session:
        with open(os.path.join(scratch, "colours.txt"), "w") as file:
            file.write("blue\nred\n")
        inserts = model(tf, file.name)
        session.run([tf.global_variables_initializer(), tf.tables_initializer(), inserts], {"lines:0": LINES})
        builder, assets = tf.saved_model.Builder(folder), tf.get_collection(tf.GraphKeys.ASSET_FILEPATHS)
        builder.add_meta_graph_and_variables(session, ["serve"], {}, assets, main_op=tf.tables_initializer())
        builder.save()
        with open(os.path.join(folder, "outputs.json"), "w") as file:
            json.dump(outputs(session), file)


def check(tf, folder):
    with tf.Graph().as_default(), tf.Session() as session, open(os.path.join(folder, "outputs.json")) as file:
        tf.saved_model.loader.load(session, ["serve"], folder)
        found = outputs(session)
        assert found == json.load(file), found
    return found


if __name__ == "__main__":
    import tensorflow

    {"write": write, "check": check}[sys.argv[1]](tensorflow, sys.argv[2])
    print("the model is in", sys.argv[2])
