#!/bin/bash
check verifier-no-proxy '[ -z "$(env | cut -d= -f1 | grep -i _proxy)" ]'
check verifier-variables '[ "$FROM_IMAGE $FROM_TASK $FROM_VERIFIER $HOME $PWD" = "image task verifier /root /work" ]'
check verifier-network 'curl -fsS https://files.test/hello'
check verifier-sees-installs 'greet; python3 -c "import greeting"; id dev; test ! -e /usr/bin/tac'
check verifier-sees-service 'curl -fsS http://mine.internal/page http://0.0.0.0/page'
check verifier-sees-pid 'grep -q http.server "/proc/$(cat /tmp/server.pid)/cmdline"'
check verifier-installs 'apt-get update; apt-get install -y --reinstall greeter'
grade
