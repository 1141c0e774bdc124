"""Data sets: finding them, checking them, and decoding them once into a cache."""
