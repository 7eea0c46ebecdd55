# shellcheck shell=bash
# Debian's packages for cross-builds. With lists of its own, apt needs no root and leaves the system
# as it is.

# Usage: apt_into FOLDER ARCHITECTURE download|source ARGUMENT...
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
