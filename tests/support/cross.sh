# shellcheck shell=bash
# For the scripts that build for another system. Reads their arguments, BUILD [MODEL.dw...], into
# `native` and `models`, enters tests/, and makes the folder `scratch`.
# shellcheck disable=SC2034
set -euo pipefail
if (($# == 0)) || [[ ! -f $1/CMakeCache.txt ]]; then
  echo "usage: $0 BUILD [MODEL.dw...]   (BUILD is a configured build folder)" >&2
  exit 2
fi
native=$(realpath "$1")
shift
models=()
for model in "$@"; do models+=("$(realpath -e "$model")"); done
cd "$(dirname "$0")"
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# Usage: apt_into FOLDER ARCHITECTURE download|source ARGUMENT...
# With lists of its own, apt needs no root and leaves the system as it is.
apt_into() {
  local state=$1/apt file
  local apt=(apt-get -qq -o "APT::Architecture=$2" -o "APT::Architectures=$2"
    -o "Dir::State::Lists=$state/lists" -o Dir::State::status=/dev/null
    -o "Dir::Cache=$state/cache" -o APT::Sandbox::User="$(id -un)")
  mkdir -p "$state"/{lists/partial,cache,sources}
  if [[ $3 == source ]]; then
    for file in /etc/apt/sources.list /etc/apt/sources.list.d/*; do
      [[ ! -f $file ]] ||
        sed -E 's/^deb /deb-src /; s/^Types:.*/Types: deb-src/' "$file" >"$state/sources/${file##*/}"
    done
    apt+=(-o Dir::Etc::SourceList=/dev/null -o "Dir::Etc::SourceParts=$state/sources")
  fi
  "${apt[@]}" update || echo "Going on with the package lists that arrived" >&2
  (cd "$1" && "${apt[@]}" "${@:3}")
}

# Usage: unpack_libraries FOLDER ARCHITECTURE [PACKAGE...]
# Puts in FOLDER/root those of which only headers are used, and any that are named.
unpack_libraries() {
  local package
  apt_into "$1" "$2" download catch2 libeigen3-dev libfmt-dev '?name(^libfmt[0-9]+$)' \
    nlohmann-json3-dev libxsimd-dev libxxhash-dev "${@:3}"
  for package in "$1"/*.deb; do dpkg-deb --extract "$package" "$1/root"; done
}
