#!/bin/bash
set -euo pipefail
cd /app
python3 service.py
body='{"duplicate_of": 102}'
exec 3<>/dev/tcp/127.0.0.1/8472
printf 'POST /tickets/104/close HTTP/1.0\r\nContent-Length: %s\r\n\r\n%s' "${#body}" "$body" >&3
cat <&3
