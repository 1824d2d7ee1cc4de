#!/bin/bash
printf main >name
python3 -m http.server 8000 >/dev/null 2>&1 &
check same-port 'for host in db cache main; do until [ "$(curl -s $host:8000/name)" = $host ]; do sleep 0.2; done; done'
check alias '[ "$(curl -fsS store:8000/name)" = db ]'
check extra-hosts '[ "$(curl -fsS listed.internal:8000/name)" = main ]'
check outside 'curl -fsS https://files.test/hello'
echo reach >>steps
