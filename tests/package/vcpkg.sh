#!/usr/bin/env bash
# Builds the last commit through the vcpkg port, with all features, and runs hosts against it.
# Needs zip, and vcpkg at VCPKG_ROOT or on PATH. Nothing is downloaded: empty ports stand in for the
# dependencies, which come from the system.
# shellcheck source=tests/package/common.sh
source "$(dirname "$0")/common.sh"

expect_answer
vcpkg=$(command -v vcpkg || echo "${VCPKG_ROOT:?put vcpkg on PATH, or set this}/vcpkg")
export VCPKG_ROOT=${VCPKG_ROOT:-$(dirname "$vcpkg")/../share/vcpkg} VCPKG_FORCE_SYSTEM_BINARIES=1

for port in cli11 cpp-httplib curl eigen3 fmt hiredis libedit nlohmann-json openssl pcre2 pkgconf \
  utf8proc xsimd xxhash; do
  mkdir -p "$work/ports/$port"
  echo "{\"name\": \"$port\", \"version\": \"0\", \"features\": {\"ssl\": {\"description\": \"-\"}}}" \
    >"$work/ports/$port/vcpkg.json"
  echo 'set(VCPKG_POLICY_EMPTY_PACKAGE enabled)' >"$work/ports/$port/portfile.cmake"
done
cat >>"$work/ports/pkgconf/portfile.cmake" <<EOF
file(MAKE_DIRECTORY "\${CURRENT_PACKAGES_DIR}/tools/pkgconf")
file(COPY_FILE "$(command -v pkg-config)" "\${CURRENT_PACKAGES_DIR}/tools/pkgconf/pkgconf")
EOF

triplet=${DRYWOOD_TEST_TRIPLET:-x64-linux}
options=(--disable-metrics --binarysource=clear --triplet="$triplet" --host-triplet="$triplet"
  --overlay-ports="$work/ports" --x-install-root="$work/installed" --downloads-root="$work/downloads"
  --x-buildtrees-root="$work/buildtrees" --x-packages-root="$work/packages")
"$vcpkg" install --dry-run --x-manifest-root="$checkout" "${options[@]}"
cd "$work"
"$vcpkg" install 'drywood[tools,redis,http]' --overlay-ports="$checkout/cmake/vcpkg" \
  --enforce-port-checks "${options[@]}" || fail "$(tail -n 30 "$work"/buildtrees/drywood/*.log)"
"$work/installed/$triplet/tools/drywood/drywood" --version

options=(--toolchain "$VCPKG_ROOT/scripts/buildsystems/vcpkg.cmake"
  -DVCPKG_INSTALLED_DIR="$work/installed" -DVCPKG_TARGET_TRIPLET="$triplet")
configure_host tests/package/components components "${options[@]}" -DCMAKE_BUILD_TYPE=Debug
cmake --build components/build
for component in redis seal http; do "components/build/$component"; done
configure_host examples/hello hello "${options[@]}" -DCMAKE_BUILD_TYPE=Release
cmake --build hello/build
answers hello/build/hello
for folder in lib debug/lib; do
  includes=$(pkg-config --variable=includedir "installed/$triplet/$folder/pkgconfig/drywood.pc")
  [[ -d $includes/drywood ]] || fail "$folder/pkgconfig/drywood.pc names $includes"
done
