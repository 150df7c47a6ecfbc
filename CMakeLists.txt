cmake_minimum_required(VERSION 3.26)
project(jaxgemm LANGUAGES CXX)

option(JAXGEMM_BOUNDED_WAITS "Make a kernel that is stuck on a barrier fault, not hang" OFF)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module
             ${SKBUILD_SABI_COMPONENT})
find_package(nanobind CONFIG REQUIRED)
include(cmake/Toolchain.cmake)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CUDA_STANDARD 20)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_CUDA_VISIBILITY_PRESET hidden)

# Portable kernels are assembled for each GPU from one PTX, so that all run the same program.
set(FROM_TURING "-gencode=arch=compute_75,code=[sm_75,sm_80,sm_90,compute_75]")
set(FROM_AMPERE "-gencode=arch=compute_80,code=[sm_80,sm_90,compute_80]")
set(HOPPER "-gencode=arch=compute_90a,code=sm_90a")
# With Hopper's own code on Hopper, which can wait for the kernel before it.
set(EVERY_GPU "-gencode=arch=compute_75,code=[sm_75,sm_80,compute_75]" ${HOPPER})

add_library(kernels OBJECT)

# Compiles `kernels`, which is a class in the family's kernel.cuh, in that many units.
function(add_family folder kernels architectures units)
  string(REGEX REPLACE "[^A-Za-z0-9]+" "_" stem "${kernels}")
  string(REGEX REPLACE "_$" "" stem "${stem}")
  foreach(unit RANGE 1 ${units})
    set(source "${CMAKE_CURRENT_BINARY_DIR}/${stem}_${unit}.cu")
    file(CONFIGURE OUTPUT "${source}" CONTENT [=[
#include "@folder@/kernel.cuh"
namespace jaxgemm {
[[maybe_unused]] const bool kEntered = enter_unit<@kernels@, @unit@, @units@>();
}
]=] @ONLY)
    add_kernels(${architectures} "${source}")
  endforeach()
endfunction()

function(add_kernels architectures)
  target_sources(kernels PRIVATE ${ARGN})
  set_source_files_properties(${ARGN} PROPERTIES COMPILE_OPTIONS "${${architectures}}")
endfunction()

# The slowest come first, so that no core waits at the end. A unit should take under a minute.
add_family(sm90/mixed MixedKernels HOPPER 14)
add_family(sm90/dense DenseKernels<false> HOPPER 4)
add_family(portable ThreadblockKernels<kAmpere> FROM_AMPERE 5)
add_family(portable ThreadblockKernels<kTuring> FROM_TURING 4)
add_family(sm90/k_major KMajorKernels HOPPER 5)
add_family(sm90/registers RegisterKernels HOPPER 2)
add_family(sm90/dense SwappedDenseKernels HOPPER 1)
add_family(sm90/conv ConvKernels HOPPER 1)
add_family(sm90/dense DenseKernels<true> HOPPER 3)
add_kernels(EVERY_GPU ffi/passes/group_table.cu ffi/passes/finish.cu ffi/reference/reference.cu)
add_kernels(HOPPER ffi/passes/padding.cu ffi/passes/quantize.cu ffi/passes/repacking.cu
            ffi/passes/short_splitting.cu ffi/sm90/direct/kernel.cu)
target_include_directories(kernels PRIVATE ffi)
target_compile_options(kernels PRIVATE "-Xptxas=-warn-spills,-warn-lmem-usage,-Werror")
target_compile_definitions(kernels PRIVATE $<$<BOOL:${JAXGEMM_BOUNDED_WAITS}>:JAXGEMM_BOUNDED_WAITS>)

# Host code belongs to the planner unless it starts kernels or speaks to XLA or Python.
file(GLOB_RECURSE PLANNER CONFIGURE_DEPENDS RELATIVE "${PROJECT_SOURCE_DIR}" ffi/*.cc)
set(EXTENSION ${PLANNER})
set(SEES_CUDA "^ffi/(api|runtime)/|(launch|host)[.]cc$")
list(FILTER PLANNER EXCLUDE REGEX "${SEES_CUDA}")
list(FILTER EXTENSION INCLUDE REGEX "${SEES_CUDA}")

# No CUDA header is within its reach.
add_library(planner OBJECT ${PLANNER})
target_include_directories(planner PUBLIC ffi)
target_compile_options(planner PUBLIC -Wall -Wextra)

nanobind_add_module(_native STABLE_ABI NOMINSIZE NB_SUPPRESS_WARNINGS NB_DOMAIN jaxgemm ${EXTENSION})
target_link_libraries(_native PRIVATE kernels planner)
target_include_directories(_native SYSTEM PRIVATE
  "${JAXLIB_FOLDER}/include" ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
target_compile_definitions(_native PRIVATE "JAXGEMM_ARCHITECTURES=\"sm_75\",\"sm_80\",\"sm_90a\",\"compute_75\",\"compute_80\"")
# The static CUDA runtime stays private, apart from the one that XLA loads.
target_link_options(_native PRIVATE "LINKER:--exclude-libs,ALL")
install(TARGETS _native LIBRARY DESTINATION jaxgemm)
