#!/bin/bash
check user '[ "$(id -un)" = nobody ]; test ! -e /tests/test.sh'
echo 42 | tee /tmp/answer.txt /tmp/left-behind /logs/artifacts/note
