#!/bin/bash
set -euo pipefail
cd /app
python3 - <<'END'
import collections, json, re

clients = re.findall(r'^(\S+) .*" 5\d\d \d+$', open("access.log").read(), re.MULTILINE)
json.dump(collections.Counter(clients), open("errors.json", "w"))
END
