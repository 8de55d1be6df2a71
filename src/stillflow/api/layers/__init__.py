"""`tf.layers`: the Keras layers, with their variables in variable scopes."""
