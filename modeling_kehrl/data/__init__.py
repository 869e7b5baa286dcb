"""Converts text and a knowledge graph to model inputs."""
