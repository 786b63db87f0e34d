# pydl_emulate(target sources...) builds the given .cu sources of `target` with the host compiler, against the emulator.

if(NOT CMAKE_CXX_COMPILER_ID STREQUAL "GNU" OR NOT CMAKE_SYSTEM_NAME STREQUAL "Linux")
  message(FATAL_ERROR "The CUDA emulator needs GCC on Linux")
endif()

set(PYDL_EMULATED_ARCH 80 CACHE STRING "The emulated card, unless the environment variable of this name is set, or none")
set_source_files_properties(${CMAKE_CURRENT_LIST_DIR}/devices.cpp PROPERTIES
  COMPILE_DEFINITIONS PYDL_DEFAULT_ARCH="${PYDL_EMULATED_ARCH}")

file(GLOB emulator_sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/*.cpp)
add_library(pydl_emulator STATIC ${emulator_sources})
target_include_directories(pydl_emulator PUBLIC ${CMAKE_CURRENT_LIST_DIR}/include)
target_compile_definitions(pydl_emulator PUBLIC PYDL_EMULATED)
target_compile_options(pydl_emulator PRIVATE -O3)
target_link_libraries(pydl_emulator PRIVATE pydl_options)

function(pydl_emulate target)
  # The sanitisers only insert calls, which checks.cpp answers: their libraries are not linked. Kernels read floats
  # through vector types, which nvcc allows.
  set(options -fsanitize=thread,alignment --param=tsan-instrument-func-entry-exit=0 -fno-strict-aliasing
              -fno-tree-loop-distribute-patterns -Wno-unknown-pragmas -Wno-psabi)
  set_source_files_properties(${ARGN} TARGET_DIRECTORY ${target} PROPERTIES LANGUAGE CXX COMPILE_OPTIONS "${options}")
  target_link_libraries(${target} PUBLIC pydl_emulator)
endfunction()
