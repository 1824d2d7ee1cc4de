#!/bin/bash
# The run's egress policy allows files.test, and other tasks reach it.
check no-way-out 'command -v curl; ! curl -fsS -m 5 http://files.test/hello'
python3 -m http.server 8000 >/dev/null 2>&1 &
check own-loopback 'until curl -fs localhost:8000; do sleep 0.1; done'
touch /solved
