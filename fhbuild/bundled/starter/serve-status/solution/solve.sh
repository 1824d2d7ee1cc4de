#!/bin/bash
set -euo pipefail
cd /app
sed -i 's/maintenance/ok/' site/status.json
setsid python3 -m http.server 8470 --bind 127.0.0.1 --directory site </dev/null >/tmp/server.log 2>&1 &
for _ in $(seq 400); do
    (: </dev/tcp/127.0.0.1/8470) 2>/dev/null && exit
    sleep 0.02
done
exit 1
