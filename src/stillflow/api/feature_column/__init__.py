"""Feature columns, which turn named features into what a model takes."""
