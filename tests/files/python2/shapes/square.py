import units
from string import unit


def half(n):
    return n / 2 * unit
