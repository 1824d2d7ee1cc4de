#!/bin/bash
set -euo pipefail
cd /app
python3 service.py
body='{"sku": "hinge-40", "quantity": 38}'
exec 3<>/dev/tcp/127.0.0.1/8471
printf 'POST /orders HTTP/1.0\r\nContent-Length: %s\r\n\r\n%s' "${#body}" "$body" >&3
cat <&3
