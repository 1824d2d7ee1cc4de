"""`python -m benchmarks [NAME ...]` measures the rows of docs/performance.md.

`docker` and `images` need root and .ci/install-docker.
"""

import compileall
import os
import sys
import tempfile
from pathlib import Path

from benchmarks import commands, download, gateway, harbor_peer, images, pages, scheduler, transcripts
from benchmarks.timing import ROOT
from fhbuild.store.files import remove_tree
from fhbuild.worker.main import hardware

BENCHMARKS = {
    "local": commands.local,
    "docker": harbor_peer.measure,
    "images": images.measure,
    "pages": pages.measure,
    "score": commands.score,
    "idle": commands.idle,
    "scheduler": lambda folder: scheduler.measure(folder).items(),
    "gateway": lambda folder: gateway.measure().items(),
    "download": lambda folder: download.measure(folder).items(),
    "transcripts": lambda folder: transcripts.measure(folder).items(),
    "first": commands.first,
    "sweep": commands.sweep,
    "large": commands.large,
}

if unknown := set(sys.argv[1:]) - set(BENCHMARKS):
    sys.exit(f"{unknown.pop()} is not a benchmark; use any of {', '.join(BENCHMARKS)}")
compileall.compile_dir(ROOT / "fhbuild", quiet=1)
print(hardware(), sys.version.split()[0])
for name in sys.argv[1:] or BENCHMARKS:
    folder = Path(tempfile.mkdtemp(prefix="fhbuild-benchmark-"))
    try:
        for row, figure in BENCHMARKS[name](folder):
            print(f"{name:<10} {row:<44} {figure}", flush=True)
    finally:
        os.chdir(ROOT)
        remove_tree(folder)
