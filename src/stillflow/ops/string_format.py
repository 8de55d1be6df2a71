"""The op that writes tensors into a text, as `tf.print` shows them."""

import numpy as np

from stillflow.core import dtypes
from stillflow.core.registry import OpDef
from stillflow.core.spec import Array, ArrayModule, Spec
from stillflow.ops.printing import GAP, _ends, _filled


def _shape(*data: Spec, template: str, placeholder: str, summarize: int) -> Spec:
    if not placeholder or template.count(placeholder) != len(data):
        raise ValueError(f"the template {template!r} needs {len(data)} times {placeholder!r}")
    return Spec(dtypes.string, ())


def _format(xp: ArrayModule, *data: Array, template: str, placeholder: str, summarize: int) -> Array:
    return np.array(_filled(template.replace(placeholder, GAP), _ends, data, summarize).encode(), object)


OpDef("StringFormat", "*inputs: any", _shape, _format, compiles=False)
