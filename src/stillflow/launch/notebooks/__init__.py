"""Notebooks: reading them, running them, and the extension for a Jupyter kernel."""
