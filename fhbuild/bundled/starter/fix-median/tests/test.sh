#!/bin/bash
(
    set -ex
    cd /app
    median() { printf '%s\n' "$@" | python3 -I median.py; }
    test "$(median 100 -3 20 7 9)" = 9
    test "$(median 8 0.5 '' 30 3)" = 5.5
)
echo $(($? == 0)) >/logs/verifier/reward.txt
