#!/bin/bash
(
    set -ex
    cd /app
    program='import runpy, sys; print(*map(runpy.run_path("slug.py")["slugify"], sys.argv[1:]))'
    slugs=$(python3 -I -c "$program" "  Hello,   World " "Ångström über 2_000" "?!" "a--b")
    test "$slugs" = "hello-world angstrom-uber-2-000 untitled a-b"
)
echo $(($? == 0)) >/logs/verifier/reward.txt
