"""The SavedModels of 1.x: graphs with their variables, assets and signatures."""
