#!/bin/bash
set -euo pipefail
cd /app
shopt -s nocaseglob
for file in album/*.photo; do
    [[ $(<"$file") =~ taken:\ (..)/(..)/(....) ]]
    mv "$file" "album/${BASH_REMATCH[3]}-${BASH_REMATCH[2]}-${BASH_REMATCH[1]}.photo"
done
