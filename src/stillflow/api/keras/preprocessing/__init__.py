"""`keras.preprocessing`: texts, sequences and images as arrays."""
