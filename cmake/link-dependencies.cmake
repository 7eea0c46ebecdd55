# What a program that links the static archive must link too. The installed package reads this
# file as well, so that it finds them on the machine where it is used.
find_package(Threads ${drywood_find_mode})
find_package(PkgConfig ${drywood_find_mode})
if(PkgConfig_FOUND AND NOT TARGET PkgConfig::drywood_text)
  pkg_check_modules(drywood_text ${drywood_find_mode} IMPORTED_TARGET libpcre2-8 libutf8proc)
endif()
