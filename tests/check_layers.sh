#!/usr/bin/env bash
# A folder of lib/ may include only itself, lower levels and the public headers. The public headers
# may include only each other and the standard library, and examples/ nothing of lib/.
# Of the core archive's folders, net/ and frontend/ may include only os, base, format and request.
# Only the folder os includes the system's headers.
set -euo pipefail
cd "$(dirname "$0")/.."

level() {
  case $1 in
    os) echo 0 ;;
    base) echo 1 ;;
    codec | format | request | jinja) echo 2 ;;
    kernels | tokenizer | reply | kv) echo 3 ;;
    backend | chat | grammar | health | store) echo 4 ;;
    turn) echo 5 ;;
    sampling | tools) echo 6 ;;
    scheduler | model | families) echo 7 ;;
    tune) echo 8 ;;
    quantize | speculative) echo 9 ;;
    engine | embedder) echo 10 ;;
    router) echo 11 ;;
    redis | seal | protocols | limits) echo 12 ;;
    http | c) echo 13 ;;
    hub) echo 14 ;;
    server | profile) echo 15 ;;
    cli) echo 16 ;;
  esac
}

outside_core() { [[ $(level "$1") -ge $(level protocols) ]]; }
is_utility() { [[ $1 =~ ^(os|base|format|request)$ ]]; }

status=0
complain() {
  echo "$1: $2" >&2
  status=1
}

while read -r file header; do
  name=${header:1:${#header}-2}
  used=${name%%/*}
  own=${file%/*}
  own=${own##*/}
  if [[ $name == *..* ]]; then
    complain "$file" "includes $header by a relative path"
  elif [[ $file == include/* ]]; then
    [[ $used == drywood || $name =~ ^[a-z_]+$ ]] || complain "$file" "includes $header"
  elif [[ $file == lib/* && -z $(level "$own") ]]; then
    complain "$file" "is in a folder that has no level in $0"
  elif [[ $header == \"* && -n $(level "$used") && $file != */$used/* ]]; then
    [[ $file == lib/* && $(level "$used") -lt $(level "$own") ]] ||
      complain "$file" "includes $header, which is not on a lower level"
    if [[ $file == lib/* ]] && outside_core "$own" && ! outside_core "$used" &&
      ! is_utility "$used"; then
      complain "$file" "includes $header, which is internal to the engine"
    fi
  fi
done < <(grep -roE --include='*.[ch]pp' '^#include ["<][^">]+[">]' include lib examples |
  sed 's/:#include//')
if grep -rE --exclude-dir=os \
  '^#include <(sys/.*|netinet/.*|arpa/.*|netdb|poll|unistd|fcntl|dirent|sched|pthread|win.*)\.h>' lib >&2; then
  complain lib "the calls behind the headers above belong in lib/foundation/os"
fi
exit "$status"
