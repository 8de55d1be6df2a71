"""The ready-made linear and neural estimators, and the heads that end them."""
