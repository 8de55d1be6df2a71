"""`slim.model_analyzer`: the sizes of a graph's variables and results."""

from typing import Any

from stillflow.api.namespace import export

_RULE = "-" * 9


@export("contrib.slim.model_analyzer.tensor_description")
def tensor_description(var: Any) -> str:
    """The dtype and shape, such as `(float32 2x3)`."""
    return f"({var.dtype.name} {'x'.join(map(str, var.shape))})"


@export("contrib.slim.model_analyzer.analyze_vars")
def analyze_vars(variables: Any, print_info: bool = False) -> tuple[int, int]:
    """The total numbers of elements and of bytes."""
    rows = [(v, size := v.shape.num_elements() or 0, size * v.dtype.size) for v in variables]
    elements, space = sum(row[1] for row in rows), sum(row[2] for row in rows)
    if print_info:
        print(_RULE, "Variables: name (type shape) [size]", _RULE, sep="\n")
        for variable, size, its_space in rows:
            print(variable.name, tensor_description(variable), f"[{size}, bytes: {its_space}]")
        print(f"Total size of variables: {elements}\nTotal bytes of variables: {space}")
    return elements, space


@export("contrib.slim.model_analyzer.analyze_ops")
def analyze_ops(graph: Any, print_info: bool = False) -> int:
    """The total number of elements in those results whose shapes are known."""
    sizes = {op: sum(x.shape.num_elements() or 0 for x in op.outputs) for op in graph.get_operations()}
    if print_info:
        print(_RULE, "Operations: name -> (type shapes) [size]", _RULE, sep="\n")
        for op, size in sizes.items():
            print(op.name, "\t->", ", ".join(tensor_description(x) for x in op.outputs if x.shape), f"[{size}]")
    return sum(sizes.values())
