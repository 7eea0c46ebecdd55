drywood_test(backend attention_test.cpp experts_test.cpp linear_test.cpp matrix_unit_test.cpp
             recurrence_test.cpp self_test_test.cpp)

# Many machines lack VNNI or AMX, as qemu does. Through SIMDe the kernels are slow to compile and to
# run, above all under sanitizers, so by default a CPU that runs them all does without.
set(cpu_flags "")
if(EXISTS /proc/cpuinfo)
  file(STRINGS /proc/cpuinfo cpu_flags REGEX "^flags" LIMIT_COUNT 1)
endif()
set(lacks_a_set ON)
if(cpu_flags MATCHES " avx_vnni" AND cpu_flags MATCHES " avx512_vnni" AND cpu_flags MATCHES " amx_int8")
  set(lacks_a_set OFF)
endif()
option(DRYWOOD_TEST_SIMDE "Also test the VNNI and AMX kernels through SIMDe" ${lacks_a_set})

if(DRYWOOD_TEST_SIMDE AND CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64
   AND NOT CMAKE_CXX_FLAGS MATCHES "-fsanitize=")
  find_path(DRYWOOD_SIMDE_INCLUDE_DIR simde/x86/avx512/dpbusd.h)
  if(DRYWOOD_SIMDE_INCLUDE_DIR)
    find_package(xsimd REQUIRED)
    set(emulated avx_vnni_simde.cpp avx512_vnni_simde.cpp)
    target_sources(test_backend PRIVATE ${emulated})
    set_source_files_properties(${emulated} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON
                                COMPILE_OPTIONS "-O1;-mavx2;-mfma;-mf16c;-Wno-psabi")
    target_include_directories(test_backend SYSTEM PRIVATE ${DRYWOOD_SIMDE_INCLUDE_DIR}
                               $<TARGET_PROPERTY:xsimd,INTERFACE_INCLUDE_DIRECTORIES>)
    target_compile_definitions(test_backend PRIVATE DRYWOOD_EMULATED_VNNI)
  else()
    message(STATUS "Without SIMDe, the VNNI kernels are tested only on a CPU that runs them")
  endif()
endif()
