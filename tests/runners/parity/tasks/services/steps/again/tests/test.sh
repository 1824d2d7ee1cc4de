#!/bin/bash
check second-step '[ "$(xargs <steps)" = "reach again" ]'
check verifier-reaches-services 'curl -fsS store:8000/name'
grade
