"""Tables, plots and captions. They take the runs as a DataFrame, and never import a trainer."""
