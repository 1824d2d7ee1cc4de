"""Pure functions: classify, price, select, aggregate, compare."""
