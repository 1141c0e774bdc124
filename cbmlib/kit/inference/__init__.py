"""Keeping a trained model, and predicting with it."""
