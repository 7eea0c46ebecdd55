#!/usr/bin/env bash
# Installs the library, and runs the C example against it: static and shared, each by find_package
# and by pkg-config. Then it runs the C samples of the manual.
# shellcheck source=tests/package/common.sh
source "$(dirname "$0")/common.sh"

make_model
cmake --install "$build" --component library --prefix "$work/prefix" >/dev/null
libraries=$(dirname "$(find "$work/prefix" -name libdrywood.a)")
export PKG_CONFIG_PATH=$libraries/pkgconfig:${PKG_CONFIG_PATH:-}
strict=(-std=c99 -pedantic-errors -Wall -Wextra -Werror)

for component in c shared; do
  # The shared library has PCRE2 and utf8proc inside, so its host need not find them.
  configure_host examples/c "$component" -DCMAKE_PREFIX_PATH="$work/prefix" \
    -DDRYWOOD_COMPONENT="$component" \
    -DCMAKE_DISABLE_FIND_PACKAGE_PkgConfig="$([[ $component == shared ]] && echo ON)"
  cmake --build "$work/$component/build"
  orders "$work/$component/build/order"

  read -ra flags <<<"$(pkg-config --cflags --libs "drywood-$component")"
  [[ $component == c ]] || flags+=("-Wl,-rpath,$libraries")
  "${CC:-cc}" "${strict[@]}" "$work/$component/order.c" "${flags[@]}" -o "$work/plain"
  orders "$work/plain"
done

cmake -Dpages="$checkout/docs/c.md" -Dlanguage=c -Doutput="$work/samples.c" \
  -P "$checkout/tests/docs/extract.cmake"
"${CC:-cc}" "${strict[@]}" -I "$checkout/tests/docs" "$work/samples.c" "${flags[@]}" -o "$work/samples"
"$work/samples" "$work/model.dw"
