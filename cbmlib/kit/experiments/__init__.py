"""From params to arms to runs: the plan, its cost and its results."""
