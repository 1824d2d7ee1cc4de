#!/bin/bash
check solved 'test -e /solved'
check here-documents '[ "$(cat /ran)" = written ]; test ! -e /cache/only-then'
grade
