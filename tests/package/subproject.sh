#!/usr/bin/env bash
# Configures a host that has drywood as a subproject, and checks that no flag, test or installed file
# leaks into it. With a second argument, `fetch`, it takes the last commit through git, and builds
# and runs it.
# shellcheck source=tests/package/common.sh
source "$(dirname "$0")/common.sh"

options=(-Durl="file://$checkout" -DCMAKE_EXPORT_COMPILE_COMMANDS=ON)
if [[ ${2:-} == fetch ]]; then
  expect_answer
  # Flags that games like, and that would break the library if it obeyed them.
  options+=(-Dcommit="$(git -C "$checkout" rev-parse HEAD)"
    -DCMAKE_CXX_FLAGS="-O1 -ffast-math -fno-exceptions -fno-rtti")
else
  options+=(-Dcommit=none -DFETCHCONTENT_SOURCE_DIR_DRYWOOD="$checkout")
fi
configure_host tests/package/subproject host "${options[@]}"
cd "$work/host/build"

command=$(grep '"command".*hello\.cpp' compile_commands.json)
if grep -E -- ' -(D|W|m|isystem|fPI|fvisibility|ffp)' <<<"$command"; then
  fail "the host's command above has flags of drywood's"
fi
[[ $(ctest -N) == *"Total Tests: 0"* ]] || fail "the host has tests of drywood's"
cmake --install . --prefix "$work/prefix" >/dev/null
[[ ! -e $work/prefix ]] || fail "the host installs files of drywood's"

if [[ ${2:-} == fetch ]]; then
  cmake --build .
  answers ./hello
fi
