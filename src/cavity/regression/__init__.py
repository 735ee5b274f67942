"""Regression on real data, with the prior and the noise learnt."""
