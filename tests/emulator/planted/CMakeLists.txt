# A program of small kernels and runtime calls, each with a bug that can be switched on. test_emulator.py builds it.
cmake_minimum_required(VERSION 3.25)
project(planted LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(root ${CMAKE_CURRENT_LIST_DIR}/../../..)

add_library(pydl_options INTERFACE)
target_include_directories(pydl_options INTERFACE ${root} ${root}/csrc)
target_compile_options(pydl_options INTERFACE -O2 -Wall -Wextra -Wno-missing-field-initializers -Werror)
include(../emulator.cmake)

set(sources planted.cu ${root}/cuda/device.cu)
add_executable(planted ${sources})
target_link_libraries(planted PRIVATE pydl_options)
pydl_emulate(planted ${sources})
