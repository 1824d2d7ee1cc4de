mode: open
