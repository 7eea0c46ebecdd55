# Kernels are optimised in every build type: unoptimised ones are too slow to test with, and would
# emit inline functions, built for one instruction set, that the linker might hand to other code.
set(kernel_options -O3 -fno-lto -U_GLIBCXX_ASSERTIONS -Wno-psabi)
# With all of the sanitizers' checks inlined, the unrolled loops take minutes to compile.
list(APPEND kernel_options -fno-sanitize=null,alignment,object-size,pointer-overflow)
if(CMAKE_CXX_FLAGS MATCHES "-fsanitize=")
  list(APPEND kernel_options -g0 -fno-sanitize=bounds -fno-sanitize-address-use-after-scope)
  if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
    list(APPEND kernel_options --param=asan-instrumentation-with-call-threshold=0)
  else()
    list(APPEND kernel_options -fno-sanitize=fuzzer-no-link)
  endif()
endif()

# Each copy of Eigen gets its own namespace. Otherwise the linker would merge it with another, or
# with a host's, whose alignment differs if it was built for another CPU, and corrupt the heap.
function(dense_source name)
  drywood_source_with_options(dense_${name}.cpp ${kernel_options} -O2 -g0 -fno-sanitize=all ${ARGN}
    -DEigen=drywood_eigen_${name} -DEIGEN_DONT_PARALLELIZE -DEIGEN_STACK_ALLOCATION_LIMIT=16384
    -DNDEBUG)
endfunction()

# tests/emulated.sh builds this way. It hardly runs the portable set, which is slow to optimise.
if(CMAKE_CROSSCOMPILING AND CMAKE_BUILD_TYPE STREQUAL None)
  drywood_source_with_options(portable.cpp ${kernel_options} -O0)
else()
  drywood_source_with_options(portable.cpp ${kernel_options})
endif()
dense_source(baseline)
drywood_source_with_options(fitting_portable.cpp ${kernel_options})
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$" AND CMAKE_SIZEOF_VOID_P EQUAL 8)
  set(drywood_kernel_family X86 PARENT_SCOPE)
  set(avx2 -mavx2 -mfma -mf16c -mprfchw)
  set(avx512 ${avx2} -mavx512f -mavx512cd -mavx512bw -mavx512dq -mavx512vl -mavx512vnni)
  drywood_source_with_options(avx2.cpp ${kernel_options} ${avx2})
  drywood_source_with_options(avx_vnni.cpp ${kernel_options} ${avx2} -mavxvnni)
  drywood_source_with_options(avx512_vnni.cpp ${kernel_options} ${avx512})
  drywood_source_with_options(amx.cpp ${kernel_options} ${avx512} -mamx-tile -mamx-int8)
  dense_source(avx2 ${avx2})
  dense_source(avx512 ${avx512})
  drywood_source_with_options(registry.cpp -DDRYWOOD_X86_KERNELS)
  drywood_source_with_options(fitting_avx2.cpp ${kernel_options} ${avx2})
  drywood_source_with_options(fitting_avx512.cpp ${kernel_options} ${avx512})
  drywood_source_with_options(fitting_registry.cpp -DDRYWOOD_X86_KERNELS)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64|ARM64)$" AND CMAKE_SIZEOF_VOID_P EQUAL 8)
  set(drywood_kernel_family ARM PARENT_SCOPE)
  # GCC's first scheduling pass moves loads so far ahead that the sums no longer fit the registers.
  # Its pairs of vector loads save nothing, and cost a third micro-operation in LLVM's A57 model.
  if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
    list(APPEND kernel_options -fno-schedule-insns -fno-schedule-fusion -fno-peephole2)
  endif()
  drywood_source_with_options(neon.cpp ${kernel_options})
  drywood_source_with_options(neon_dot.cpp ${kernel_options} -march=armv8.2-a+dotprod)
  drywood_source_with_options(neon_i8mm.cpp ${kernel_options} -march=armv8.2-a+dotprod+i8mm)
  drywood_source_with_options(registry.cpp -DDRYWOOD_ARM_KERNELS)
  drywood_source_with_options(fitting_neon.cpp ${kernel_options})
  drywood_source_with_options(fitting_neon_dot.cpp ${kernel_options} -march=armv8.2-a+dotprod)
  drywood_source_with_options(fitting_registry.cpp -DDRYWOOD_ARM_KERNELS)
else()
  set(drywood_kernel_family PORTABLE PARENT_SCOPE)
  drywood_sources(registry.cpp)
  drywood_source_with_options(fitting_registry.cpp)
endif()
