# The build files spell compiler options as GCC does. This file restates them for cl and clang-cl.

# Sets `result` to the options that follow, as this compiler spells them. Each may stand alone or
# behind a condition, as in $<$<CONFIG:Release>:-Os>.
function(drywood_translate_options result)
  if(NOT MSVC)
    set(${result} "${ARGN}" PARENT_SCOPE)
    return()
  endif()
  set(all "")
  foreach(option IN LISTS ARGN)
    set(condition "")
    if(option MATCHES "^\\$<(.+):(-[^:]+)>$")
      set(condition "${CMAKE_MATCH_1}")
      set(option "${CMAKE_MATCH_2}")
    endif()
    drywood_msvc_option(spellings "${option}")
    if(condition)
      list(TRANSFORM spellings REPLACE ".+" "$<${condition}:\\0>")
    endif()
    list(APPEND all ${spellings})
  endforeach()
  if("/arch:AVX512" IN_LIST all)
    list(REMOVE_ITEM all /arch:AVX2)
  endif()
  set(${result} "${all}" PARENT_SCOPE)
endfunction()

function(drywood_msvc_option result option)
  set(spellings "")
  if(option MATCHES "^-[DU]")
    set(spellings "${option}")
  elseif(option STREQUAL -O0)
    set(spellings /Od)
  elseif(option MATCHES "^-O[1s]$")
    set(spellings /O1)
  elseif(option MATCHES "^-O[23]$")
    set(spellings /O2 /Ob2)
  elseif(option MATCHES "^-(g0$|fno-sanitize)")
    # These only make builds faster.
  elseif(NOT CMAKE_CXX_COMPILER_ID STREQUAL "MSVC")
    set(spellings "/clang:${option}")
  elseif(option STREQUAL -mavx2)
    set(spellings /arch:AVX2)
  elseif(option STREQUAL -mavx512f)
    set(spellings /arch:AVX512)
  elseif(option MATCHES "^-march=armv[^+]+\\+(.+)$")
    # cl allows any intrinsic anywhere, but does not define the macros by which code finds that out.
    string(REPLACE i8mm matmul_int8 spellings "${CMAKE_MATCH_1}")
    string(REPLACE + ";" spellings "${spellings}")
    list(TRANSFORM spellings TOUPPER)
    list(TRANSFORM spellings PREPEND -D__ARM_FEATURE_)
  elseif(option MATCHES "^-m(fma|f16c|prfchw|avxvnni|avx512v(nni|bmi)|amx-[a-z0-9]+)$")
    string(MAKE_C_IDENTIFIER "${CMAKE_MATCH_1}" feature)
    string(TOUPPER "-D__${feature}__" spellings)
  elseif(option STREQUAL -fno-lto)
    set(spellings /GL-)
  elseif(option STREQUAL -fopenmp-simd)
    set(spellings /wd4068 /wd4849)  # It leaves those loops to its own vectoriser.
  elseif(NOT option MATCHES "^-(W.*|mavx512(cd|bw|dq|vl)|fno-trapping-math)$")
    message(FATAL_ERROR "Give cl's spelling of ${option} in ${CMAKE_CURRENT_FUNCTION_LIST_FILE}")
  endif()
  set(${result} "${spellings}" PARENT_SCOPE)
endfunction()

function(drywood_compile_options target)
  drywood_translate_options(options ${ARGN})
  target_compile_options(${target} PRIVATE ${options})
endfunction()

function(drywood_msvc_defaults target)
  # In cl, /fp:precise fuses nothing. In clang-cl it does, unless that is turned off too.
  target_compile_options(${target} PRIVATE /fp:precise /utf-8 /EHsc /GR /permissive- /bigobj
                         /Zc:__cplusplus $<$<BOOL:${DRYWOOD_WERROR}>:/WX>)
  if(CMAKE_CXX_COMPILER_ID STREQUAL "MSVC")
    # The two warnings are for implicit conversions of numbers, which the code allows itself.
    target_compile_options(${target} PRIVATE /Zc:preprocessor /W3 /wd4244 /wd4267)
  else()
    target_compile_options(${target} PRIVATE /clang:-ffp-contract=off /W4
                           -Wno-unknown-warning-option -Wno-overriding-t-option
                           -Wno-overriding-option -Wno-overriding-complex-range)
  endif()
  target_compile_definitions(${target} PRIVATE _CRT_SECURE_NO_WARNINGS)
endfunction()

if(MSVC)
  # Kernels are optimised in every build type, and cl refuses to do that beside these checks.
  string(REGEX REPLACE "[-/]RTC[1csu]+" "" CMAKE_CXX_FLAGS_DEBUG "${CMAKE_CXX_FLAGS_DEBUG}")
endif()
