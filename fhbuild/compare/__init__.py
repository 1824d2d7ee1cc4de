"""Two runs side by side: controls, comparability, statistics and fd-evals."""
