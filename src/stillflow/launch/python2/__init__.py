"""Python 2: recognising it, reading its syntax, and giving it its meaning."""
