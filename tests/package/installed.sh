#!/usr/bin/env bash
# Packs the build, unpacks the archive elsewhere, and builds hosts against that with CMake and with
# pkg-config.
# shellcheck source=tests/package/common.sh
source "$(dirname "$0")/common.sh"

expect_answer
cpack --config "$build/CPackConfig.cmake" -B "$work/packages" >"$work/log" || fail "$(<"$work/log")"
prefix="$work/another prefix"
mkdir "$prefix"
tar -xzf "$work"/packages/drywood-*.tar.gz -C "$prefix" --strip-components=1
if grep -rlF -e "$checkout/" -e "$work" --include='*.cmake' --include='*.pc' "$prefix"; then
  fail "the installed files above hold absolute paths"
fi
"$prefix/bin/drywood" --version

strict=(-Wall -Wextra -Werror -fno-exceptions -fno-rtti)
options=(-DCMAKE_PREFIX_PATH="$prefix" -DCMAKE_CXX_FLAGS="${strict[*]}")
configure_host tests/package/components components "${options[@]}"
cmake --build "$work/components/build"
for component in redis seal http; do (cd "$work" && "components/build/$component"); done

# A host that asks for no component needs none of their libraries.
configure_host examples/hello hello "${options[@]}" -DCMAKE_DISABLE_FIND_PACKAGE_CURL=ON \
  -DCMAKE_DISABLE_FIND_PACKAGE_OpenSSL=ON
cmake --build "$work/hello/build"
answers "$work/hello/build/hello"
strip "$work/hello/build/hello"
size=$(wc -c <"$work/hello/build/hello")
echo "hello has $size bytes"
[[ $(setting CMAKE_BUILD_TYPE) != Release ]] || ((size < 3000000)) || fail "expected under 3 MB"

mv "$prefix" "$work/prefix" # Words from pkg-config cannot hold a space.
PKG_CONFIG_PATH=$(dirname "$(find "$work/prefix" -name drywood.pc)"):${PKG_CONFIG_PATH:-}
export PKG_CONFIG_PATH
for component in redis seal http; do
  read -ra flags <<<"$(pkg-config --libs "drywood-$component")"
  "$(setting CMAKE_CXX_COMPILER)" "$work/components/build/CMakeFiles/$component.dir/"*.o \
    "${flags[@]}" -o "$work/$component"
done
read -ra flags <<<"$(pkg-config --cflags --libs drywood)"
"$(setting CMAKE_CXX_COMPILER)" -std=c++20 "$work/hello/hello.cpp" "${flags[@]}" -o "$work/plain"
answers "$work/plain"

if command -v dpkg-shlibdeps >/dev/null; then
  dpkg-deb --field "$work"/packages/drywood_*.deb Depends | grep libcurl
  dpkg-deb --contents "$work"/packages/libdrywood-dev_*.deb | grep -o '/usr/lib.*/libdrywood\.a$'
fi
