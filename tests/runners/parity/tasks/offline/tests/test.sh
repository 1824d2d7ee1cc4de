#!/bin/bash
check solved 'test -e /solved'
check verifier-no-way-out '! curl -fsS -m 5 http://files.test/hello'
grade
