# Kernels are optimised in every build type: unoptimised ones are too slow to test with, and would
# emit inline functions, built for one instruction set, that the linker might hand to other code.
set(kernel_options -O3 -fno-lto -U_GLIBCXX_ASSERTIONS -Wno-psabi)
# UBSan's checks on every pointer step of the unrolled loops take minutes to compile.
list(APPEND kernel_options -fno-sanitize=null,alignment,object-size,pointer-overflow)

drywood_source_with_options(portable.cpp ${kernel_options})
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$" AND CMAKE_SIZEOF_VOID_P EQUAL 8)
  drywood_source_with_options(avx2.cpp ${kernel_options} -mavx2 -mfma -mf16c)
  drywood_source_with_options(registry.cpp -DDRYWOOD_HAS_AVX2)
else()
  drywood_sources(registry.cpp)
endif()
