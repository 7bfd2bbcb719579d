#!/bin/sh
# build_dist.sh FOLDER: builds the sdist, and from it a wheel for other machines.
set -eu

folder=$1
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

python -m build --sdist --outdir "$scratch"
tree=$scratch/sources
mkdir "$tree"
tar -xzf "$scratch"/*.tar.gz -C "$tree" --strip-components 1

# The wheel is built with only what pyproject.toml requires, as pip would build it. The folders and
# the compiler are named as in a clone, so that ccache can give it the objects of `make build`.
python -m venv --without-pip "$tree/.venv"
python -c 'import build; print(*build.ProjectBuilder(".").build_system_requires, sep="\n")' \
  > "$scratch/requirements"
python -m pip --python "$tree/.venv" install --quiet --requirement "$scratch/requirements"
CCACHE_BASEDIR=$tree CXX=${CXX:-c++} MACOSX_DEPLOYMENT_TARGET=${MACOSX_DEPLOYMENT_TARGET:-14.0} \
  python -m pip --python "$tree/.venv" wheel --no-build-isolation --no-deps \
  -C build-dir=build/main --wheel-dir "$scratch" "$tree"

mkdir -p "$folder"
if [ "$(uname -s)" = Linux ]; then
  # This finds the oldest systems that have every symbol that the wheel needs, and tags it for them.
  auditwheel repair --wheel-dir "$folder" "$scratch"/*.whl
else
  mv "$scratch"/*.whl "$folder"
fi
mv "$scratch"/*.tar.gz "$folder"
