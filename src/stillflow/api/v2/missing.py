"""Names whose 2.0 form does another job than the 1.x form that stillflow has."""

from stillflow.api.namespace import MISSING, publish

publish(MISSING, "compat.v2.summary.scalar", "compat.v2.summary.histogram")
