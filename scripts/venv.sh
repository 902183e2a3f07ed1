#!/usr/bin/env bash
# Makes or updates .venv with this checkout installed, and any extras given: venv.sh [test,lint]
set -euo pipefail
cd "$(dirname "$0")/.."
[ -d .venv ] || python3 -m venv .venv
stamp=".venv/installed-${1:-core}"
if ! cmp -s pyproject.toml "$stamp"; then
  echo "Installing into .venv" >&2
  .venv/bin/pip install -q torch==2.13.0 >&2
  .venv/bin/pip install -q -e ".${1:+[$1]}" >&2
  cp pyproject.toml "$stamp"
fi
