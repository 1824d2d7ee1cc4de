#!/bin/bash
(
    set -ex
    cd /app
    # The repository's own settings are the agent's, and could name a program for git to run.
    printf '[core]\nrepositoryformatversion = 0\n' >.git/config
    test "$(git cat-file blob main:rollback.md)" = "Restore snapshot 4471, then replay the queue."
    test "$(git cat-file blob main:contacts.md)" = "Page the on-call engineer."
    test -n "$(git rev-list --grep '^Add the rollback plan$' main)"
    test -z "$(git --no-optional-locks status --porcelain --ignore-submodules)"
)
echo $(($? == 0)) >/logs/verifier/reward.txt
