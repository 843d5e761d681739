#!/usr/bin/env bash
# Runs the op tests on one built wheel with each of several torch versions, outside the checkout.
#
#   python -m build && scripts/check_wheel.sh dist/*.whl 2.13.0 2.14.1
set -euo pipefail
wheel=$(realpath "$1")
shift
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cp -r "$(dirname "$0")/../tests/ops" "$work/tests"
cd "$work"

for version in "$@"; do
  python3 -m venv --clear venv
  venv/bin/pip install -q "torch==$version" "$wheel" hypothesis pytest shapely
  echo "torch $version"
  venv/bin/pytest -q tests -k "not cuda_on_host and not every_backend"
done
