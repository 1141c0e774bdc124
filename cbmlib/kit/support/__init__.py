"""Errors, files, text and settings."""
