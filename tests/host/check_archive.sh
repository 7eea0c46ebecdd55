#!/usr/bin/env bash
# Usage: check_archive.sh ARCHIVE
# No name in the archive can clash with one of the host's, and it calls nothing that prints, ends
# the process or changes the process's settings.
set -euo pipefail
status=0
refuse() {
  echo "$1" >&2
  status=1
}

# Mangled names, because a demangled one may begin with its return type.
if nm --defined-only --extern-only --format=just-symbols "$1" |
  grep -vE '^$|:$|drywood|^_Z(T[VIS]|G[VR]|TH|TW|Z)*(P|F[a-z])*N?[KRO]*(S[tabsiod]|9__gnu_cxx|10__cxxabiv|5xsimd)' |
  grep -vE '^_Z(nw|na|dl|da)mPv|^_Zd[la]PvS_|^(DW\.ref\.|__odr_asan|__clang_call_terminate|___asan)' | c++filt; then
  refuse "the archive defines the names above outside its own namespaces"
fi
if nm --undefined-only --format=just-symbols "$1" | grep -E \
  '^(_?exit|quick_exit|signal|sigaction|setlocale|setenv|putenv|chdir|umask|fork|system|s?rand|v?printf|puts|perror|stdout|_ZSt4(cout|cerr|clog)|_ZSt13set_terminate.*|_ZSt15set_new_handler.*|_ZNSt6locale6global.*)$'; then
  refuse "the archive uses the names above"
fi
exit "$status"
