#!/bin/sh
# make_venv.sh FOLDER [PYTHON]: makes a virtual environment, or checks the one that is there.
# Without PYTHON it takes python3, or else the newest python3.N. If it fails, it leaves nothing.
set -eu

folder=$1
python=${2-}

refuse() {
  echo "$*" >&2
  exit 1
}

is_new_enough() {
  "$1" -c 'import sys; sys.exit(sys.version_info < (3, 10))' 2> /dev/null
}

release_of() {
  "$1" -c 'import sys; print("%d.%d" % sys.version_info[:2])' 2> /dev/null
}

find_python() {
  # Homebrew's folder is on the path only once the user has put it there.
  for name in python3 $(seq -f python3.%g 30 -1 10) "${HOMEBREW_PREFIX:-/opt/homebrew}/bin/python3"; do
    if is_new_enough "$name"; then
      echo "$name"
      return
    fi
  done
  refuse "Plait needs Python 3.10 or later, and found none. Install one, as with" \
    "\`brew install python\` or \`sudo apt install python3-venv\`, or name one: make PYTHON=..."
}

if [ -n "$python" ] && ! is_new_enough "$python"; then
  refuse "Plait needs Python 3.10 or later, which PYTHON=$python is not."
fi

if [ -e "$folder" ]; then
  remedy="Run \`rm -rf $folder build\`, then try again."
  is_new_enough "$folder/bin/python" ||
    refuse "$folder has no working Python of version 3.10 or later. $remedy"
  [ -z "$python" ] || [ "$(release_of "$python")" = "$(release_of "$folder/bin/python")" ] ||
    refuse "$folder was made with another version of Python than PYTHON=$python. $remedy"
  exit
fi

[ -n "$python" ] || python=$(find_python)
echo "Making $folder with Python $(release_of "$python") ($python)."
trap 'rm -rf "$folder"' EXIT
trap 'exit 1' HUP INT TERM
"$python" -m venv "$folder"
# pip 25.1 is the first to install dependency groups.
"$folder/bin/python" -m pip install --quiet "pip>=25.1"
trap - EXIT
