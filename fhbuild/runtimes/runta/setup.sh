# Runs inside a runtime, under a lock: setup.sh BUNDLE STEP. Unpacks the bundle, installs the fhbuild in it, if any,
# and runs STEP of guest.py. Prints one line: the step's result, or the end of the log.
set -eu
home=/work/fhbuild
cd "$home"
exec 3>&1 >>setup.log 2>&1
trap '[ $? -eq 0 ] || tail -n 1 "$home/setup.log" >&3' EXIT

apt_install() {
    apt-get update -q
    DEBIAN_FRONTEND=noninteractive apt-get install -qy --no-install-recommends ca-certificates "$@"
}

is_recent() {
    "$1" -c 'import sys; sys.exit(sys.version_info < (3, 14))' 2>/dev/null
}

has_requirements() {
    is_recent "$1" && "$1" -c 'import importlib.metadata as m, sys
sys.exit(any(m.version(line.split("==")[0]) != line.split("==")[1].strip() for line in sys.stdin))
' <code/requirements.txt 2>/dev/null
}

# uv downloads Python only if the image lacks it. 3.14 is the latest that the translator runs on.
make_environment() {
    python3 -c 'import ensurepip' 2>/dev/null || apt_install python3 python3-venv
    python3 -m venv --clear uv
    uv/bin/pip install 'uv>=0.14'
    uv/bin/uv venv --system-certs --clear --seed --python 3.14 venv
    venv/bin/pip install --requirement code/requirements.txt
}

install_code() {
    rm -rf code
    mv inputs/code code
    command -v git >/dev/null || apt_install git
    python=$home/venv/bin/python
    if ! has_requirements "$python"; then
        if has_requirements python3; then python=$(command -v python3); else make_environment; fi
    fi
    printf '#!/bin/sh\nPYTHONPATH=%s exec %s -P "$@"\n' "$home/code" "$python" >python.part
    chmod +x python.part
    mv python.part python
}

rm -rf inputs
mkdir inputs
tar -xzf "$1" -C inputs
rm "$1"
[ ! -d inputs/code ] || install_code
./python -m fhbuild.runtimes.runta.guest "$2" >&3 3>&-
rm -rf inputs
