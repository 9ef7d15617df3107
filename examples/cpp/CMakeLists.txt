# cmake -S examples/cpp -B build && cmake --build build && build/tuned_matmul
cmake_minimum_required(VERSION 3.24)
project(tuned_matmul LANGUAGES CUDA)

# A real project would export once and commit the header; then its build needs no autotune.
find_program(AUTOTUNE autotune REQUIRED)
add_custom_command(
  OUTPUT tuned.cuh
  COMMAND ${AUTOTUNE} export matmul --dtype bfloat16 --layout nt --epilogue none --format cuda
          -o tuned.cuh)

add_executable(tuned_matmul main.cu tuned.cuh)
target_include_directories(tuned_matmul PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_compile_features(tuned_matmul PRIVATE cuda_std_17)
# The flags that the top of the header names.
set_target_properties(tuned_matmul PROPERTIES CUDA_ARCHITECTURES OFF)
target_compile_options(tuned_matmul PRIVATE -gencode=arch=compute_90a,code=sm_90a)
