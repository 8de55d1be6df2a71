"""`tf.contrib`: its layers, framework, losses, training and optimizers, and `slim`, which gathers them."""
