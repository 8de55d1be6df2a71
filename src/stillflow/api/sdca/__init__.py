"""Stochastic dual coordinate ascent, and the models that it trains."""
