"""Checkpoints: both formats, the file that lists a folder's checkpoints, and the ops that save and restore."""
