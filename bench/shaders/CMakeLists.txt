# The shaders with their checks and timings, without llama.cpp and its own shaders.
cmake_minimum_required(VERSION 3.21)
project(shaders CXX)
set(engine ${CMAKE_CURRENT_LIST_DIR}/../../patches/engine/ambient)
add_compile_options(-O2 -Wall -Wextra -Werror)

add_library(ggml-base INTERFACE)
target_include_directories(ggml-base INTERFACE ${CMAKE_CURRENT_LIST_DIR})
include(${engine}/vulkan/build.cmake)

add_executable(time-shaders timings.cpp ${engine}/checks/vulkan/rig.cpp)
target_link_libraries(time-shaders PRIVATE ambient-vulkan)
