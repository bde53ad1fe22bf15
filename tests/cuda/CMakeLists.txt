# Builds the library and the stand-in provider side by side, for a GPU or for emulation.
cmake_minimum_required(VERSION 3.24)
project(ortops_cuda_checks LANGUAGES CXX)
option(EMULATE "Compile the CUDA kernels for the host, with sanitizers" ON)

get_filename_component(root ${PROJECT_SOURCE_DIR}/../.. ABSOLUTE)
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
set(naive ${root}/benchmarks/naive_pooling.cu)

if(EMULATE)
  # Without CPU kernels, a node that missed the device is an error.
  set(ORTOPS_INSTRUCTION_SETS "" CACHE STRING "")
  set(ORTOPS_CUDA OFF CACHE STRING "")
  add_subdirectory(${root} ortops)
  target_compile_definitions(host PRIVATE ORTOPS_HAS_CUDA)
  target_compile_options(host PRIVATE -fsanitize=address)

  add_library(runtime SHARED emulation/runtime.cc emulation/scheduler.cc)
  target_include_directories(runtime PUBLIC emulation)
  target_compile_options(runtime PRIVATE -O2 -g1 -Wall -Wextra)
  set_source_files_properties(emulation/runtime.cc PROPERTIES COMPILE_OPTIONS -fsanitize=address)
  target_link_options(runtime PUBLIC -fsanitize=address,undefined)

  add_library(device_code INTERFACE)
  target_link_libraries(device_code INTERFACE settings runtime)
  target_compile_definitions(device_code INTERFACE ORTOPS_NARROW_INDEX_LIMIT=500)
  target_compile_options(device_code INTERFACE -xc++ -Og -g1 -march=native -fno-strict-aliasing
    -Wno-unknown-pragmas -fsanitize=address,undefined,float-cast-overflow -fno-sanitize=vptr,pointer-overflow
    -fno-sanitize-recover=all)

  file(GLOB kernels CONFIGURE_DEPENDS ${root}/csrc/cuda/*.cu ${root}/csrc/ops/*/cuda/*.cu)
  list(FILTER kernels EXCLUDE REGEX "/status.cu$")  # It only questions the driver.
  set_source_files_properties(${kernels} ${naive} PROPERTIES LANGUAGE CXX)
  add_library(emulated_kernels OBJECT ${kernels})
  set_target_properties(emulated_kernels PROPERTIES POSITION_INDEPENDENT_CODE ON)
  target_link_libraries(emulated_kernels PRIVATE device_code)
  target_link_libraries(ortops PRIVATE emulated_kernels runtime)

  # The library again, with files that test_planted_faults.py has spoilt.
  set(planted ${PROJECT_BINARY_DIR}/planted)
  set_source_files_properties(${planted}/ops/roi/cuda/roi_pool.cu PROPERTIES LANGUAGE CXX GENERATED ON)
  add_library(planted MODULE EXCLUDE_FROM_ALL ${planted}/ops/roi/cuda/roi_pool.cu
    $<TARGET_OBJECTS:host> "$<FILTER:$<TARGET_OBJECTS:emulated_kernels>,EXCLUDE,roi/cuda/roi_pool.cu>")
  target_include_directories(planted BEFORE PRIVATE ${planted})
  target_link_libraries(planted PRIVATE device_code)
  set_target_properties(planted PROPERTIES OUTPUT_NAME ortops LIBRARY_OUTPUT_DIRECTORY ${planted})
else()
  set(ORTOPS_CUDA ON CACHE STRING "")
  set(ORTOPS_CUDA_CARDS all CACHE STRING "The check may run on another machine")
  set(CMAKE_CUDA_ARCHITECTURES OFF CACHE STRING "As users get it")
  enable_language(CUDA)
  add_subdirectory(${root} ortops)
  find_package(CUDAToolkit REQUIRED)
  add_library(runtime ALIAS CUDA::cudart_static)
  add_library(device_code INTERFACE)
  target_link_libraries(device_code INTERFACE settings)
  target_compile_options(device_code INTERFACE -std=c++17 --fmad=false)
endif()

add_library(stand_in MODULE stand_in/provider.cc stand_in/device.cc)
target_link_libraries(stand_in PRIVATE settings runtime)

add_library(naive_pooling MODULE EXCLUDE_FROM_ALL ${naive})
target_link_libraries(naive_pooling PRIVATE device_code)
