"""Gradients through random choices."""
