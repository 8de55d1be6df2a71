"""Reading a `GraphDef` into a graph."""
