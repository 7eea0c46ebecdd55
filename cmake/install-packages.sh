#!/usr/bin/env bash
# Installs the system packages that are missing from the named groups.
# Usage: cmake/install-packages.sh GROUP...    where a group is build, test, lint, benchmark,
# emulate, windows, browser, mono or vcpkg
set -euo pipefail

usage() {
  echo "usage: $0 GROUP...   (groups: build, test, lint, benchmark, emulate, windows, browser, mono, vcpkg)" >&2
  exit 2
}

(($# > 0)) || usage
packages=()
for group in "$@"; do
  case $group in
    build)
      packages+=(g++ cmake ninja-build pkg-config ca-certificates libeigen3-dev libfmt-dev
        nlohmann-json3-dev libxsimd-dev libxxhash-dev libpcre2-dev libutf8proc-dev libcli11-dev
        libcurl4-openssl-dev libssl-dev libhiredis-dev libcpp-httplib-dev libedit-dev)
      ;;
    test)
      packages+=(catch2 libsimde-dev python3 python3-venv xz-utils openssl
        redis-server nginx-light iproute2 locales file dpkg-dev git curl tmux zsh fish)
      ;;
    benchmark) packages+=(libbenchmark-dev) ;;
    vcpkg) packages+=(zip unzip curl git) ;;
    emulate) packages+=(g++-aarch64-linux-gnu qemu-user) ;;
    windows) packages+=(g++-mingw-w64-x86-64-posix lld wine wine64 python3 redis-server) ;;
    browser) packages+=(chromium python3-venv) ;;
    mono) packages+=(mono-mcs mono-runtime python3-venv git) ;;
    lint) packages+=(clang-format clang-tidy doxygen shellcheck python3-venv git) ;;
    *) usage ;;
  esac
done

if ! command -v dpkg-query >/dev/null || ! command -v apt-get >/dev/null; then
  echo "This is not Debian or Ubuntu, so nothing is installed." >&2
  echo "If a later step fails, install your system's versions of: ${packages[*]}" >&2
  exit 0
fi

# What installed packages provide counts too: pkgconf stands in for pkg-config, and any of
# libcurl's flavours will do.
present=" $(dpkg-query -W -f '${db:Status-Status} ${Package} ${Provides}\n' |
  sed -n 's/^installed //p' | tr ',\n' '  ') "
[[ $present != *" libcurl-dev "* ]] || present+="libcurl4-openssl-dev "
missing=()
for package in "${packages[@]}"; do
  [[ $present == *" $package "* ]] || missing+=("$package")
done
((${#missing[@]} > 0)) || exit 0

as_root=()
if ((EUID != 0)); then
  as_root=(sudo)
  # Without a terminal nobody could type a password.
  [[ -t 0 ]] || as_root+=(--non-interactive)
  if ! command -v sudo >/dev/null || ! "${as_root[@]}" true; then
    echo "Packages are missing. As root, run: apt-get install ${missing[*]}" >&2
    exit 1
  fi
fi

echo "Installing ${missing[*]}" >&2
apt=("${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300)
# One broken source fails the update, though the others may have all that is needed.
"${apt[@]}" update >&2 </dev/null || echo "Going on with the package lists as they are" >&2
new_services=()
for service in nginx redis-server; do
  [[ -e /etc/init.d/$service ]] || new_services+=("$service")
done
"${apt[@]}" install --yes --no-install-recommends "${missing[@]}" >&2 </dev/null
# Debian starts a server when it is installed, but the tests start their own.
for service in "${new_services[@]}"; do
  [[ -e /etc/init.d/$service ]] || continue
  "${as_root[@]}" sh -c "invoke-rc.d $service stop; update-rc.d $service disable" >&2 ||
    echo "The system's $service may be running. The tests do not need it" >&2
done
