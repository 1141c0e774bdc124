"""Scoring kept models on disturbed test images."""
