"""What runs one trial of a task: the built-in runner, or Harbor or Pier on Docker."""
