"""Metrics that run a model. Only these import torch."""
