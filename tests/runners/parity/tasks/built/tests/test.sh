#!/bin/bash
check solved 'test -e solved'
check verifier-user '[ "$(id -un) $HOME $PYTHONPATH" = "dev /home/dev /app" ]; own-tool'
check verifier-sees-home 'python3 -c "import greeting"'
grade
