#!/bin/bash
(
    set -ex
    cd /app
    cd album
    test "$(echo *)" = "2024-03-11.photo 2025-07-21.photo 2025-11-03.photo notes.txt"
    test "$(<2024-03-11.photo)" = $'taken: 11/03/2024\nsubject: bridge'
    test "$(<2025-07-21.photo)" = $'subject: beach\ntaken: 21/07/2025'
    test "$(<2025-11-03.photo)" = $'subject: harbour\ntaken: 03/11/2025'
)
echo $(($? == 0)) >/logs/verifier/reward.txt
