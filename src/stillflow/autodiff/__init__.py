"""Reverse-mode differentiation."""

from stillflow.autodiff import constructs  # noqa: F401
