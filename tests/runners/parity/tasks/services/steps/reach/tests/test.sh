#!/bin/bash
check first-step '[ "$(cat steps)" = reach ]'
grade
