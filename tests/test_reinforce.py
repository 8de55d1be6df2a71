"""Score-function estimators against gradients that enumeration makes exact, and the spellings of 0.11."""

import itertools

import numpy as np
import pytest

import stillflow as tf
from tests.helpers import started

bayesflow, distributions = tf.contrib.bayesflow, tf.contrib.distributions
st, estimators = bayesflow.stochastic_tensor, bayesflow.stochastic_gradient_estimators
THETA = np.array([0.3, -0.8, 0.5, 0.9])


def two_choices(loss_fn, samples=1):
    """A die, then a coin that depends on it. One cost follows both, and one only the die."""
    theta = tf.Variable(THETA)
    logits = tf.tile(theta[None, :3], [samples, 1])
    die = st.StochasticTensor(distributions.Categorical, logits=logits, loss_fn=loss_fn)
    face = tf.to_double(die)
    coin = st.StochasticTensor(distributions.Bernoulli(theta[3] * (face - 0.5)), loss_fn=loss_fn)
    surrogate = bayesflow.stochastic_graph.surrogate_loss([(face - theta[0] * tf.to_double(coin)) ** 2, tf.sin(face)])
    return die, coin, tf.gradients(tf.reduce_mean(surrogate), theta)[0]


def outcomes(theta):
    """Each pair of choices, with its probability and its cost."""
    for face, side in itertools.product(range(3), range(2)):
        heads = 1 / (1 + np.exp(-theta[3] * (face - 0.5)))
        chance = np.exp(theta[face]) / np.exp(theta[:3]).sum() * (heads if side else 1 - heads)
        yield face, side, chance, (face - theta[0] * side) ** 2 + np.sin(face)


def exact_gradient():
    """By a complex step, which is exact to rounding."""
    return [sum(p * cost for *_, p, cost in outcomes(THETA + 1e-20j * step)).imag * 1e20 for step in np.eye(4)]


@pytest.mark.parametrize(
    "loss_fn",
    [
        estimators.score_function,
        estimators.get_score_function_with_constant_baseline(1.5),
        estimators.get_score_function_with_baseline(lambda node, loss: node.entropy()),
        estimators.get_score_function_with_advantage(lambda node, loss: loss - 4),
    ],
)
def test_the_mean_over_all_outcomes_is_the_exact_gradient(loss_fn, executor):
    die, coin, estimate = two_choices(loss_fn)
    session = started()
    mean = sum(
        chance * session.run(estimate, {die.value(): [face], coin.value(): [side]})
        for face, side, chance, _ in outcomes(THETA)
    )
    np.testing.assert_allclose(mean, exact_gradient(), rtol=1e-10)


@pytest.mark.parametrize("loss_fn", [estimators.score_function, estimators.get_score_function_with_baseline()])
def test_the_mean_over_samples_approaches_it(loss_fn):
    tf.set_random_seed(0)
    *_, estimate = two_choices(loss_fn, samples=100_000)
    np.testing.assert_allclose(started().run(estimate), exact_gradient(), atol=0.05)


@pytest.mark.parametrize(
    ("kind", "shape"),
    [
        (st.SampleAndReshapeValue(), [2, 3]),
        (st.SampleAndReshapeValue(n=4), [8, 3]),
        (st.SampleValue(), [1, 2, 3]),
        (st.SampleValue(n=4), [4, 2, 3]),
        (st.MeanValue(), [2, 3]),
    ],
)
def test_value_types_in_the_spelling_of_0_11(kind, shape):
    mu = np.arange(6.0).reshape(2, 3)
    with bayesflow.stochastic_graph.value_type(kind):
        node = bayesflow.stochastic_graph.DistributionTensor(distributions.Normal, mu=mu, sigma=np.float64(1e-9))
    assert node.value().shape.as_list() == shape
    np.testing.assert_allclose(started().run(node.value()), np.resize(mu, shape), atol=1e-7)


def test_a_parameter_cannot_have_both_its_names():
    with pytest.raises(ValueError, match="twice"):
        distributions.Normal(loc=0.0, mu=1.0, scale=1.0)
