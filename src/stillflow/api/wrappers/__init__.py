"""TensorFlow's fronts on other libraries, which are slow to import and so are looked at last."""
