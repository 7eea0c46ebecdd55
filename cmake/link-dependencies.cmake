# What a program that links the static archive must link too. The installed package reads this
# file as well, so that it finds them on the machine where it is used.
find_package(Threads ${drywood_find_mode})
find_package(PkgConfig ${drywood_find_mode})
if(PkgConfig_FOUND AND NOT TARGET PkgConfig::drywood_text)
  pkg_check_modules(drywood_text ${drywood_find_mode} IMPORTED_TARGET libpcre2-8 libutf8proc)
endif()

# Finds the libraries of one optional component, and lists their targets in drywood_NAME_links.
macro(drywood_find_links name)
  if("${name}" STREQUAL "redis")
    if(NOT TARGET PkgConfig::drywood_hiredis)
      pkg_check_modules(drywood_hiredis ${drywood_find_mode} IMPORTED_TARGET hiredis>=0.14)
    endif()
    find_package(OpenSSL 1.1.1 ${drywood_find_mode})
    set(drywood_redis_links PkgConfig::drywood_hiredis OpenSSL::SSL OpenSSL::Crypto)
  elseif("${name}" STREQUAL "seal")
    find_package(OpenSSL 1.1.1 ${drywood_find_mode})
    set(drywood_seal_links OpenSSL::Crypto)
  elseif("${name}" STREQUAL "http")
    find_package(CURL 7.68 ${drywood_find_mode})
    set(drywood_http_links CURL::libcurl)
  endif()
endmacro()
