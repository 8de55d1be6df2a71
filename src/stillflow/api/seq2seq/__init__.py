"""Decoders of sequences, in the three forms that TensorFlow has had."""
