"""Graphs in the ops that TensorFlow has."""
