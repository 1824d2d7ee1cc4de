"""Where trials run. Each runtime implements `protocol.Runtime`."""
