#!/bin/bash
set -euo pipefail
cd /app
sed -i -e 's/sorted(line.strip() for/sorted(float(line) for/' \
    -e 's|return float.*|return (ordered[len(ordered) // 2] + ordered[(len(ordered) - 1) // 2]) / 2|' median.py
