# Sourced from the repository's root. Succeeds if tests/pack has been run, and then puts what it packed on the path.
[ -f .packed/version ] && ! command -v micromamba >/dev/null || return 1
if [ "$(python3 -c 'import sys; print(*sys.version_info[:2], sep=".")')" != "$(cat .packed/version)" ]; then
  echo "This was packed for Python $(cat .packed/version). Run tests/pack again for $(python3 -V)." >&2
  exit 1
fi
export PYTHONPATH="$PWD/.packed/python${PYTHONPATH:+:$PYTHONPATH}"
