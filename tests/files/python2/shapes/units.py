from __future__ import absolute_import, division

import string


def half(n):
    return n / len(string.digits[:2])
