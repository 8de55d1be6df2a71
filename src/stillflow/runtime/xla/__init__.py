"""The XLA executor. Importing any module here imports JAX."""
