#!/usr/bin/env bash
# Follows the tutorial outside the checkout: with graphdsl from a wheel, and then from a git URL.
# It installs every dependency into a new environment, so it is not part of `make test`.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
python3 -m venv venv
pip() { venv/bin/python -m pip --quiet "$@"; }

pip wheel --no-deps --wheel-dir wheels "$root"
for source in wheels/*.whl "git+file://$root"; do
  pip uninstall --yes graphdsl 2>/dev/null
  pip install "$source" pytest
  # The checkout is last on the path, and lends only its tests and its docs.
  (cd "$(mktemp -d -p .)" && "$scratch/venv/bin/python" -c '
import sys, graphdsl
assert "site-packages" in graphdsl.__file__
sys.path.append(sys.argv[1])
from tests.test_docs import ROOT, follow
follow((ROOT / "docs" / "tutorial.md").read_text())
' "$root")
  echo "the tutorial works from $source"
done
