"""How variables, and the objects that hold them, get into checkpoints and out again."""
