#!/bin/bash
check user '[ "$(id -un) $HOME $PWD" = "dev /home/dev /app" ]; id -Gn | grep -w users; ! touch /etc/passwd'
check stages '[ "$(cat /opt/fetched) $(greet)" = "hello hello" ]; test ! -e /fetched'
check copies '[ "$(stat -c %U:%G random.py)" = dev:users ]; test ! -e ignored.txt'
check entrypoint 'timeout 60 sh -c "until test -s /tmp/entered; do sleep 0.1; done"; [ "$(cat /tmp/entered)" = dev ]'
check path 'own-tool'
check pythonpath 'cd /; python3 -c "from random import SHADOWS"'
check solution "[ \"\$WORD \$DEBIAN_FRONTEND $0\" = \"it's given noninteractive /solution/solve.sh\" ]"
check solution-files 'test -s /solution/beside.txt'
check logs 'echo kept >/logs/agent/note; echo kept >/logs/artifacts/note'
check user-network 'curl -fsS https://files.test/hello'
check user-installs 'cd /; PYTHONPATH= pip install --user --break-system-packages -i https://files.test/simple greeting'
touch solved
