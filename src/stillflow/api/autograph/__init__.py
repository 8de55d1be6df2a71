"""AutoGraph: Python's control flow on tensors, as branches and loops of a graph."""
