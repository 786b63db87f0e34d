cmake_minimum_required(VERSION 3.25)
project(pydl LANGUAGES CXX)

option(PYDL_WERROR "Treat compiler warnings as errors" OFF)
option(PYDL_SANITIZE "Build with AddressSanitizer and UBSan" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_INTERPROCEDURAL_OPTIMIZATION OFF) # it would mix the instruction sets, and slow every rebuild
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")

find_program(CCACHE ccache)
if(CCACHE)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CCACHE})
endif()

find_package(Threads REQUIRED)
find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)

add_library(pydl_options INTERFACE)
target_include_directories(pydl_options INTERFACE csrc)
target_compile_options(pydl_options INTERFACE
  "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wno-missing-field-initializers;$<$<BOOL:${PYDL_WERROR}>:-Werror>>")

file(GLOB core_sources CONFIGURE_DEPENDS csrc/core/*.cpp csrc/kernels/*.cpp csrc/autograd/*.cpp csrc/ops/*.cpp
  csrc/text/*.cpp)
file(GLOB binding_sources CONFIGURE_DEPENDS csrc/python/*.cpp)
pybind11_add_module(_C ${core_sources} ${binding_sources})
# Half of a binding's compile time goes to the parts of pybind11 that all of them share. Those of csrc/text use
# its whole namespace, so they stay apart.
set(text_bindings align.cpp ngram.cpp phrases.cpp text.cpp vectors.cpp word2vec.cpp)
list(TRANSFORM text_bindings PREPEND csrc/python/)
set_target_properties(_C PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 6)
set_source_files_properties(${core_sources} ${text_bindings} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_link_libraries(_C PRIVATE pydl_options Threads::Threads)

if(PYDL_SANITIZE)
  include(cmake/sanitize.cmake)
endif()
include(cmake/cpu.cmake)
include(cmake/cuda.cmake)

install(TARGETS _C DESTINATION pydl)
