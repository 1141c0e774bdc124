"""Object detection: its data, its trainer and its metric."""
