#!/usr/bin/env bash
# Usage: check_archive.sh ARCHIVE...
# No name in the archives can clash with one of the host's, and they call nothing that prints, ends
# the process or changes the process's settings.
set -euo pipefail
# Mangled, because a demangled name may begin with its return type.
defined=$(nm --defined-only --extern-only --format=just-symbols "$@")
used=$(nm --undefined-only --format=just-symbols "$@")
status=0

standard='_Z(T[VISHW]|G[VR]|Z)*(P|F[a-z])*N?[KRO]*(S[tabsiod]|9__gnu_cxx|10__cxxabiv|5xsimd)'
compilers='_Z(nw|na|dl|da)mPv|_Zd[la]PvS_|DW\.ref\.|__odr_asan|__clang_call_terminate|___asan'
if grep -vE "^$|:$|drywood|^($standard|$compilers)" <<<"$defined" | c++filt; then
  echo "the names above are defined outside drywood's namespaces" >&2
  status=1
fi

ends='_?exit|_Exit|quick_exit|abort|raise'
prints='stdout|stderr|(__)?v?f?printf(_chk)?|f?puts|fwrite|putchar|perror|_ZSt4(cout|cerr|clog)'
changes='signal|sigaction|setlocale|setenv|putenv|chdir|umask|fork|system|s?rand'
changes+='|_ZSt13set_terminate.*|_ZSt15set_new_handler.*|_ZNSt6locale6global.*'
if grep -E "^($ends|$prints|$changes)$" <<<"$used"; then
  echo "the names above are used" >&2
  status=1
fi
exit "$status"
