"""What stored runs mean: scores, paired differences and their intervals. Nothing here draws or trains."""
