# Sourced by the other scripts: goes to the repository's root, and defines `install`.

cd "$(dirname "${BASH_SOURCE[0]}")/.."

find_python() {
  local candidate
  for candidate in ${PYTHON:-python3 python3.13 python3.12 python3.11}; do
    if "$candidate" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
      echo "$candidate"
      return
    fi
  done
  echo "regal-env needs Python 3.11 or later. Install it, or name it in \$PYTHON." >&2
  return 1
}

# install NAME PIP_ARGUMENT...: make .venv and install into it, unless that is already done.
install() {
  local stamp=".venv/.installed-$1" wanted python
  shift
  wanted=$({ pwd; cat pyproject.toml tests/requirements.txt; } | cksum)
  if [ "$(cat "$stamp" 2>/dev/null)" = "$wanted" ]; then
    return
  fi
  if ! .venv/bin/python -m pip --version >/dev/null 2>&1; then
    python=$(find_python)
    "$python" -m venv .venv
  fi
  echo "Installing into .venv. This takes a minute or two, once." >&2
  .venv/bin/python -m pip install --quiet "$@"
  echo "$wanted" >"$stamp"
}
