"""Pushing to the Hub, model cards and exports."""
