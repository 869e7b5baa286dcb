"""Probes and metrics that evaluate a model."""
