"""Runs: which ones an experiment needs, executing them, and the store of finished ones."""
