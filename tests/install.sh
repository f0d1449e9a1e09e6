#!/bin/sh
# Installs solbound outside the checkout, from a wheel and from a git URL, and analyses a model with each.
set -eu
checkout=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
cp "$checkout/examples/resnet18.py" .
"${PYTHON:-python3}" -m venv venv
venv/bin/pip install --quiet "$(grep '^torch==' "$checkout/requirements-dev.txt")"
venv/bin/pip wheel --quiet --no-deps "$checkout"
for source in ./solbound-*.whl "git+file://$checkout"; do
  venv/bin/pip install --quiet "$source"
  venv/bin/solbound analyze resnet18.py --hw h100-sxm --html report.html | grep 'takes at least'
  grep -q Roofline report.html
  venv/bin/pip uninstall --quiet --yes solbound
done
