name: Build

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

env:
  # The tests that need no more than a C++ compiler and the libraries.
  SUITES: test_backend test_model test_engine test_host
  SUITE_NAMES: ^(backend|model|engine|host)$

defaults:
  run:
    shell: bash

jobs:
  linux:
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - run: tests/run.sh
      - name: Hash the logits
        run: .github/logits_hash.sh build >"${{ matrix.runner }}.hash"
      - uses: actions/upload-artifact@v4
        with:
          name: hash-${{ matrix.runner }}
          path: "*.hash"

  vcpkg:
    strategy:
      fail-fast: false
      matrix:
        include:
          - {name: macos-arm, runner: macos-26, compiler: clang++, triplet: arm64-osx}
          - {name: cl, runner: windows-2025, compiler: cl, triplet: x64-windows}
          - {name: clang-cl, runner: windows-2025, compiler: clang-cl, triplet: x64-windows}
    name: ${{ matrix.name }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 120
    steps:
      - run: git config --global core.autocrlf false
      - uses: actions/checkout@v4
      - name: Put Visual Studio's tools on the path
        if: runner.os == 'Windows'
        shell: pwsh
        run: |
          $studio = vswhere -latest -property installationPath
          & "$studio\Common7\Tools\Launch-VsDevShell.ps1" -Arch amd64 -SkipAutomaticLocation
          foreach ($name in 'INCLUDE', 'LIB', 'LIBPATH', 'PATH') {
            "$name=$([Environment]::GetEnvironmentVariable($name))" >> $env:GITHUB_ENV
          }
      - name: Get vcpkg
        run: |
          git clone --depth 1 https://github.com/microsoft/vcpkg "$RUNNER_TEMP/vcpkg"
          "$RUNNER_TEMP/vcpkg/bootstrap-vcpkg.sh" -disableMetrics
      - name: Build
        run: |
          cmake --preset release --toolchain "$RUNNER_TEMP/vcpkg/scripts/buildsystems/vcpkg.cmake" \
            -DCMAKE_CXX_COMPILER=${{ matrix.compiler }} -DVCPKG_TARGET_TRIPLET=${{ matrix.triplet }} \
            -DVCPKG_MANIFEST_FEATURES=tests -DDRYWOOD_BUILD_TESTS=ON -DDRYWOOD_TEST_SIMDE=OFF
          read -ra suites <<<"$SUITES"
          cmake --build build --target drywood_cli hello "${suites[@]}"
      - run: ctest --test-dir build --output-on-failure --no-tests=error -R "$SUITE_NAMES"
      - name: Hash the logits
        run: .github/logits_hash.sh build >"${{ matrix.name }}.hash"
      - uses: actions/upload-artifact@v4
        with:
          name: hash-${{ matrix.name }}
          path: "*.hash"

  same-bits:
    needs: [linux, vcpkg]
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - run: |
          grep . ./*.hash
          [[ $(sort -u ./*.hash | wc -l) == 1 ]]
