#!/bin/bash
set -euo pipefail
cd /app
git cherry-pick "$(git log --walk-reflogs --format=%H --grep 'Add the rollback plan' -1)"
