"""Tables, plots and the report. They read records, and never import a trainer."""
