#!/bin/bash
check own-image 'test -e /verifiers-own; test ! -e /tmp/left-behind; [ "$(id -u)" = 0 ]'
check artifacts '[ "$(cat /tmp/answer.txt /logs/artifacts/note | xargs)" = "42 42" ]'
check verifier-network 'curl -fsS https://files.test/hello'
grade
