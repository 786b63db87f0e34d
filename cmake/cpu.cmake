# The CPU kernels: one copy of csrc/cpu for each instruction set, and csrc/cpu/generic once.

file(GLOB copied_sources CONFIGURE_DEPENDS csrc/cpu/*.cpp)
file(GLOB generic_sources CONFIGURE_DEPENDS csrc/cpu/generic/*.cpp)

function(pydl_cpu_objects name)
  add_library(${name} OBJECT ${ARGN})
  target_link_libraries(${name} PRIVATE pydl_options)
  target_compile_options(${name} PRIVATE -O3 -ffp-contract=fast -fno-math-errno -Wno-psabi)
  target_link_libraries(_C PRIVATE ${name})
endfunction()

# pydl_cpu_copy(namespace type flags...)
function(pydl_cpu_copy copy real)
  pydl_cpu_objects(cpu_${copy} ${copied_sources})
  target_compile_definitions(cpu_${copy} PRIVATE PYDL_COPY=${copy} PYDL_REAL=${real})
  target_compile_options(cpu_${copy} PRIVATE ${ARGN})
endfunction()

pydl_cpu_objects(cpu_generic ${generic_sources})
pydl_cpu_copy(baseline float) # SSE2, or NEON on Arm
pydl_cpu_copy(float64 double)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  pydl_cpu_copy(avx2 float -mavx2 -mfma)
  pydl_cpu_copy(avx512 float -mavx512f -mavx512dq -mavx512bw -mavx512vl -mfma)
endif()
