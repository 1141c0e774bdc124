"""Tables, statistics and plots. They read records, and never import a trainer."""
