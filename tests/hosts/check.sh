#!/usr/bin/env bash
# check.sh HOST PYTHON [FOLDER]: build an environment at the versions of HOST.txt, install cbmlib there
# as a user would, and run it. The environment takes about 7 GB, and is kept only if FOLDER is named.
set -euo pipefail
cd "$(dirname "$0")/../.."
host=$1 python=$2 scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
pins=tests/hosts/$host.txt environment=${3:-$scratch/environment}
stop() { echo "$1" >&2; exit 1; }

[ -f "$pins" ] || stop "HOST is colab, kaggle or oldest"
wanted=$(sed -n 's/^# Python //p' "$pins")
[[ $("$python" --version) == "Python $wanted."* ]] || stop "$host has Python $wanted; add PYTHON=python$wanted"
"$python" -m venv "$environment"
bin=$(cd "$environment/bin" && pwd)
unset PYTHONPATH CBM_MAKE_VARIABLES
"$bin/pip" install --quiet --requirement "$pins"

"$bin/pip" freeze --exclude cbmlib > "$scratch/before"
"$bin/pip" install --quiet '.[kit]'
changed=$(grep -vxFf <("$bin/pip" freeze) "$scratch/before" || true)
[ -z "$changed" ] || stop "installing cbmlib replaced: $changed"
echo "Installing cbmlib left all $(wc -l < "$scratch/before") packages of $host as they were."

(cd "$scratch" && "$bin/cbm" run table2 --profile=smoke)
"$bin/pip" install --quiet --constraint "$scratch/before" '.[test]' pytest-timeout
"$bin/python" -m pytest -q tests/library
