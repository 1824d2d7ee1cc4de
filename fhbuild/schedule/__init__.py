"""Which trials run and when: the queue, the budget, estimates, stop rules and a try's life cycle."""
