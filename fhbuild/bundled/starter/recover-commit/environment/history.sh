#!/bin/bash
set -euo pipefail
cd /app
commit() {
    echo "$2" >"$1"
    git add "$1"
    git commit --quiet --message "$3"
}

git init --quiet --initial-branch main --template=
git config user.name Starter
git config user.email starter@example.com
git config maintenance.auto false
commit deploy.md "Deploy on Tuesdays." "Add the deployment notes"
commit rollback.md "Restore snapshot 4471, then replay the queue." "Add the rollback plan"
git reset --quiet --hard HEAD~1
commit contacts.md "Page the on-call engineer." "Add the contacts"
