"""The graph and what describes it: dtypes, shapes, tensors, scopes, errors and the op registry."""
