cmake_minimum_required(VERSION 3.24)
project(ortops LANGUAGES CXX)

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(instruction_sets baseline avx2 avx512)
else()
  set(instruction_sets baseline)
endif()
set(ORTOPS_INSTRUCTION_SETS "${instruction_sets}" CACHE STRING "The instruction sets to compile, lowest first")
set(ORTOPS_CUDA AUTO CACHE STRING "Compile the CUDA kernels: ON, OFF, or AUTO for when nvcc is found")
set(ORTOPS_CUDA_CARDS local CACHE STRING "The cards that get machine code beside PTX: local, all, or a list as 86;90")

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

find_package(Python REQUIRED COMPONENTS Interpreter)
include(cmake/headers.cmake)

file(GLOB declarations CONFIGURE_DEPENDS ortops/ops/*.py cmake/generate_operators.py)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${declarations})
execute_process(COMMAND ${Python_EXECUTABLE} ${PROJECT_SOURCE_DIR}/cmake/generate_operators.py
                        ${PROJECT_BINARY_DIR}/generated COMMAND_ERROR_IS_FATAL ANY)

add_library(settings INTERFACE)
target_include_directories(settings INTERFACE csrc ${PROJECT_BINARY_DIR})
target_include_directories(settings SYSTEM INTERFACE ${ORTOPS_ORT_INCLUDE} ${ORTOPS_HIGHWAY_INCLUDE})
# A fused multiply-add would move bin edges, so only an explicit MulAdd may fuse.
target_compile_options(settings INTERFACE
  "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-ffp-contract=off;-fno-math-errno;-fno-trapping-math>")

file(GLOB host_sources CONFIGURE_DEPENDS csrc/ort/*.cc csrc/cpu/*.cc csrc/ops/*/rules.cc)
file(GLOB generated_sources ${PROJECT_BINARY_DIR}/generated/*.cc)
file(GLOB cpu_kernels CONFIGURE_DEPENDS csrc/ops/*/cpu/*.cc)
file(GLOB cuda_kernels CONFIGURE_DEPENDS csrc/cuda/*.cu csrc/ops/*/cuda/*.cu)

add_library(host OBJECT ${host_sources} ${generated_sources})
target_link_libraries(host PRIVATE settings)
add_library(ortops MODULE $<TARGET_OBJECTS:host>)
if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
  # nodelete: the operator table is built once per process, not leaked once per load.
  target_link_options(ortops PRIVATE LINKER:-z,defs,-z,nodelete
                      LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map)
endif()

# The linker keeps the first copy of an inline function. Linking `host` and then the lowest instruction set up
# therefore never gives a caller a copy that needs more than the caller does.
set(flags_avx2 -march=x86-64-v3)
set(flags_avx512 -march=x86-64-v4)
foreach(isa IN LISTS ORTOPS_INSTRUCTION_SETS)
  string(TOUPPER ${isa} ISA)
  add_library(kernels_${isa} OBJECT ${cpu_kernels})
  target_link_libraries(kernels_${isa} PRIVATE settings)
  target_compile_options(kernels_${isa} PRIVATE ${flags_${isa}})
  target_compile_definitions(kernels_${isa} PRIVATE ORTOPS_ISA=${isa} ORTOPS_IS_${ISA}
    HWY_HEADER_ONLY HWY_COMPILE_ONLY_STATIC HWY_DISABLE_PCLMUL_AES)
  target_compile_definitions(host PRIVATE ORTOPS_HAS_${ISA})
  target_sources(ortops PRIVATE $<TARGET_OBJECTS:kernels_${isa}>)
endforeach()

include(cmake/cuda.cmake)
install(TARGETS ortops DESTINATION ortops)
