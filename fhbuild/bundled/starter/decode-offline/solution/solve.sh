#!/bin/bash
set -euo pipefail
cd /app
base32 -d message.txt | base64 -d | tr A-Za-z N-ZA-Mn-za-m >plain.txt
