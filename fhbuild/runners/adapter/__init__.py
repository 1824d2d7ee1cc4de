"""What runs inside Harbor's or Pier's process. Beyond the runner, it imports only the standard library and PyYAML."""
