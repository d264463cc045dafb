#!/usr/bin/env bash
# Sets up .venv where needed, then runs one of these. Times are rough, for one AMD EPYC core without bfloat16.
# With bfloat16, encoding and fine-tuning take half as long or less.
#
#   ./run_all.sh [flags]   skim.py with those flags; with none, the toy         1 minute
#   ./run_all.sh court     gets the court's summaries, and trains on them       3 minutes
#   ./run_all.sh test      the tests                                            2 minutes
#   ./run_all.sh quick     the twelve cells of the thesis's table, small        1 hour (an estimate)
#   ./run_all.sh full      everything in docs/. It resumes after a kill.
#                            a run with the CNN on a whole dataset              10 minutes
#                            each fine-tuned encoder, with its vectors          2 hours
#                            all of it                                          a day (an estimate)
#
# quick and full write to runs/. With --publish, full carries on from experiments/results/, and rewrites the docs.
# SKIM_DATA_DIR names a local copy of the datasets, and PYTHON the interpreter (3.11 or later).
set -euo pipefail
here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
venv="$here/.venv"
venv_python() { # Windows puts it in Scripts/
  if [ -d "$venv/Scripts" ]; then echo "$venv/Scripts/python"; else echo "$venv/bin/python"; fi
}

if ! cmp -s "$here/requirements.txt" "$venv/installed.txt"; then
  python=${PYTHON:-python3}
  if [ -z "${PYTHON:-}" ] && ! python3 -c '' 2>/dev/null; then python=python; fi # Windows has no python3
  if ! "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
    echo "run_all.sh: skim needs Python 3.11 or later: set PYTHON to one" >&2
    exit 2
  fi
  echo "run_all.sh: installing into $venv. On Linux, torch brings several GB: see docs/reference.md" >&2
  # An install that was interrupted may have left half a package, so it starts again from nothing.
  if [ -e "$venv/installing" ]; then rm -rf "$venv"; fi
  mkdir -p "$venv"
  touch "$venv/installing"
  if ! "$python" -m venv "$venv" >&2 || ! "$(venv_python)" -m pip --version >/dev/null 2>&1; then
    echo "run_all.sh: $python can't make a virtual environment with pip in it." >&2
    echo "  On Debian or Ubuntu: sudo apt install python3-venv, and run this again." >&2
    echo "  On Colab, or in an environment of your own: $python -m pip install '$here', then use $python '$here/skim.py'" >&2
    exit 2
  fi
  "$(venv_python)" -m pip install -r "$here/requirements.txt" >&2
  cp "$here/requirements.txt" "$venv/installed.txt"
  rm "$venv/installing"
fi

case "${1:-}" in
  test)
    shift
    cd "$here"
    exec "$(venv_python)" -m pytest "$@"
    ;;
  court)
    shift
    PYTHONPATH="$here" exec "$(venv_python)" "$here/experiments/court.py" "$@"
    ;;
  quick | full)
    if [ "$1" = full ]; then "$(venv_python)" -m pip install --quiet -r "$here/experiments/requirements.txt" >&2; fi
    PYTHONPATH="$here" exec "$(venv_python)" "$here/experiments/grid.py" "$@"
    ;;
  *)
    exec "$(venv_python)" "$here/skim.py" "$@"
    ;;
esac
