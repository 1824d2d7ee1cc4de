#!/bin/bash
(
    set -ex
    cd /app
    test "$(<plain.txt)" = "The spare key is under the third flowerpot."
)
echo $(($? == 0)) >/logs/verifier/reward.txt
