drywood_test(backend attention_test.cpp linear_test.cpp self_test_test.cpp)

# Few machines and no emulator have AVX-VNNI. Under sanitizers this would be slow to compile.
find_path(DRYWOOD_SIMDE_INCLUDE_DIR simde/x86/avx512/dpbusd.h)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64 AND NOT CMAKE_CXX_FLAGS MATCHES "-fsanitize=")
  if(DRYWOOD_SIMDE_INCLUDE_DIR)
    find_package(xsimd REQUIRED)
    target_sources(test_backend PRIVATE avx_vnni_simde.cpp)
    set_source_files_properties(avx_vnni_simde.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON
                                COMPILE_OPTIONS "-O1;-mavx2;-mfma;-mf16c;-Wno-psabi")
    target_include_directories(test_backend SYSTEM PRIVATE ${DRYWOOD_SIMDE_INCLUDE_DIR}
                               $<TARGET_PROPERTY:xsimd,INTERFACE_INCLUDE_DIRECTORIES>)
    target_compile_definitions(test_backend PRIVATE DRYWOOD_EMULATED_VNNI)
  else()
    message(STATUS "Without SIMDe, the avx-vnni kernels are tested only on a CPU that runs them")
  endif()
endif()
