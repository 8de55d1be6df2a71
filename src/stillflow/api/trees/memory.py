"""What a forest in training keeps in memory alone, since its examples must reach no file."""

from typing import Any, NamedTuple

import numpy as np

from stillflow.api.trees import growth
from stillflow.api.trees.ensemble import Trees
from stillflow.api.trees.sample import Sample


class Lessons(NamedTuple):
    """The examples since training began or resumed, and the trees that it started from."""

    sample: Sample
    inherited: list[Trees]
    inherited_examples: float

    def grown(self, params: Any) -> tuple[Trees, float]:
        """The forest, and the examples behind it. Inherited trees stay in proportion to those that they saw."""
        examples = self.inherited_examples + self.sample.population()
        order = np.random.default_rng(int(self.inherited_examples)).permutation(params.num_trees).tolist()
        kept = order[: round(params.num_trees * self.inherited_examples / examples)]
        numbers = sorted(order[len(kept) :])
        trees = dict(zip(numbers, growth.grow(params, self.sample, numbers), strict=True))
        return Trees.joined([trees.get(number) or self.inherited[number] for number in sorted(order)]), examples


class Memory(dict[int, Lessons]):
    """Lessons by a stamp that is saved with the trees. So initializing or restoring others leaves them behind."""

    def advance(self, stamp: int, lessons: Lessons) -> int:
        """The next stamp. The last one stays valid, in case the run is interrupted before it stores this."""
        sample, last = lessons.sample, self[stamp]
        following = hash((stamp, int(sample.keys.sum()), float(sample.weights.sum()), float(sample.grown_counts.sum())))
        self.clear()
        self.update({stamp: last, following: lessons})
        return following
