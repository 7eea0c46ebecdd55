#!/usr/bin/env bash
# Builds in build/newest with conda-forge's newest clang, CMake and libraries, and runs the tests.
# Needs micromamba. Arguments go to ctest.
set -euo pipefail
cd "$(dirname "$0")/.."

prefix=$PWD/build/newest/prefix
[[ -x $prefix/bin/clang++ ]] ||
  micromamba create -q -y -p "$prefix" -c conda-forge clangxx cmake ninja pkg-config eigen fmt \
    nlohmann_json xsimd xxhash pcre2 libutf8proc cli11 cpp-httplib libcurl openssl libhiredis \
    libedit catch2
export PATH=$prefix/bin:$PATH CMAKE_PREFIX_PATH=$prefix CC=$prefix/bin/clang
cmake --preset dev -B build/newest -DCMAKE_CXX_COMPILER="$prefix/bin/clang++" -DCMAKE_UNITY_BUILD=ON \
  -DDRYWOOD_BUILD_BENCHMARKS=OFF -DDRYWOOD_TEST_SIMDE=OFF
cmake --build build/newest
# This compiler gives every library a run path, and here PCRE2 and utf8proc are only shared, so the
# C library cannot stand alone as c_abi requires.
ctest --test-dir build/newest --output-on-failure --no-tests=error -j "$(nproc)" -E '^c_abi$' "$@"
