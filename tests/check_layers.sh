#!/usr/bin/env bash
# A folder of lib/ may include only itself, lower levels and the public headers. The public headers
# may include only each other and the standard library, and examples/ nothing of lib/.
# In the archive, only lib/os includes the system's headers.
set -euo pipefail
cd "$(dirname "$0")/.."

level() {
  case $1 in
    os) echo 0 ;;
    base) echo 1 ;;
    request) echo 2 ;;
    codec | reply | format | kv | sampling | jinja) echo 3 ;;
    kernels | text | scheduler | health | store) echo 4 ;;
    backend) echo 5 ;;
    model) echo 6 ;;
    tune) echo 7 ;;
    quantize | speculative) echo 8 ;;
    engine) echo 9 ;;
    router) echo 10 ;;
    redis | seal | http) echo 11 ;;
  esac
}

status=0
complain() {
  echo "$1: $2" >&2
  status=1
}

for folder in lib/*/; do
  [[ -n $(level "$(basename "$folder")") ]] || complain "$folder" "has no level in $0"
done

while read -r file header; do
  name=${header:1:${#header}-2}
  used=${name%%/*}
  if [[ $name == *..* ]]; then
    complain "$file" "includes $header by a relative path"
  elif [[ $file == include/* ]]; then
    [[ $used == drywood || $name =~ ^[a-z_]+$ ]] || complain "$file" "includes $header"
  elif [[ -d lib/$used && $file != lib/$used/* ]]; then
    own=${file#lib/}
    [[ $file == lib/* && $(level "$used") -lt $(level "${own%%/*}") ]] ||
      complain "$file" "includes $header, which is not on a lower level"
  fi
done < <(grep -roE --include='*.[ch]pp' '^#include ["<][^">]+[">]' include lib examples |
  sed 's/:#include//')
if grep -rE --exclude-dir={os,redis} \
  '^#include <(sys/.*|unistd|fcntl|dirent|sched|pthread|windows)\.h>' lib >&2; then
  complain lib "the calls behind the headers above belong in lib/os"
fi
exit "$status"
