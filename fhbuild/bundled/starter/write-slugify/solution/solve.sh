#!/bin/bash
set -euo pipefail
cd /app
cat >slug.py <<'END'
import re
import unicodedata


def slugify(title: str) -> str:
    letters = (each for each in unicodedata.normalize("NFD", title.lower()) if not unicodedata.combining(each))
    return "-".join(re.findall("[a-z0-9]+", "".join(letters))) or "untitled"
END
