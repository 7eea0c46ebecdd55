drywood_tool_library(limits.cpp loops.cpp)
# The limits are the machine's, whatever the type of the build.
drywood_compile_options(drywood_limits -O3)

function(loops_source name)
  target_sources(drywood_limits PRIVATE loops_${name}.cpp)
  drywood_translate_options(options -fno-lto ${ARGN})
  set_source_files_properties(loops_${name}.cpp PROPERTIES COMPILE_OPTIONS "${options}"
                              SKIP_UNITY_BUILD_INCLUSION ON)
endfunction()

if(drywood_kernel_family STREQUAL X86)
  loops_source(avx2 -mavx2)
  loops_source(avx_vnni -mavx2 -mavxvnni)
  loops_source(avx512_vnni -mavx512f -mavx512vnni)
  loops_source(amx -mavx512f -mamx-tile -mamx-int8)
elseif(drywood_kernel_family STREQUAL ARM)
  loops_source(neon_dot -march=armv8.2-a+dotprod)
  loops_source(neon_i8mm -march=armv8.2-a+i8mm)
endif()
target_compile_definitions(drywood_limits PRIVATE DRYWOOD_${drywood_kernel_family}_KERNELS)
