"""What runs beside a trial: the runner and the gateway."""
