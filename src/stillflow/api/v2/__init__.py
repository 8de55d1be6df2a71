"""The forms of TensorFlow 2.0 that differ from those of 1.x. Every 2.0 program loads them all, so they stay light."""
