"""Checkpoint loading, mask filling and pipelines."""
