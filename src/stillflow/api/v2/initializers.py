"""The initializers at the top level of 2.0, which are those of Keras."""

from stillflow.api.keras.initializers import version_2
from stillflow.api.namespace import publish

for _name in "zeros", "ones", "constant", "random_normal", "random_uniform":
    publish(version_2(_name), f"compat.v2.{_name}_initializer")
