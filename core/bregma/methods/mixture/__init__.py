"""Mixture models, fitted by expectation-maximization: Gaussians, and Bregman soft clustering."""
