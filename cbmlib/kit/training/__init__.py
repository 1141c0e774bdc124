"""Training one run. Nothing here knows about tables or the store."""
