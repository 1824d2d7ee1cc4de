"""The chart of pass rate against cost."""
