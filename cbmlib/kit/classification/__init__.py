"""Classifying images and volumes."""
