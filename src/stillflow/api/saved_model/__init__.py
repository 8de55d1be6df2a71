"""SavedModels: the graphs of 1.x with their variables, assets and signatures, and the objects of 2.0."""
