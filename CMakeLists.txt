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

# Host-only and pure: no CUDA header is within its reach.
add_library(planner STATIC
  ffi/api/fitting.cc
  ffi/api/instances.cc
  ffi/problem/alignment.cc
  ffi/plan/candidates.cc
  ffi/plan/conv_candidates.cc
  ffi/problem/conv_view.cc
  ffi/problem/convolution.cc
  ffi/sm90/direct/cost.cc
  ffi/plan/explanation.cc
  ffi/plan/grouped_candidates.cc
  ffi/problem/grouped_problem.cc
  ffi/plan/kernel_spec.cc
  ffi/problem/matrix_view.cc
  ffi/sm90/mixed/cost.cc
  ffi/codes/mixed_view.cc
  ffi/plan/planner.cc
  ffi/problem/problem.cc
  ffi/problem/problem_types.cc
  ffi/sm90/stage_layout.cc
  ffi/portable/cost.cc
  ffi/schedule/tile_order.cc
  ffi/sm90/wgmma_cost.cc
  ffi/plan/workspace.cc)
target_include_directories(planner PUBLIC ffi)
target_compile_options(planner PUBLIC $<$<COMPILE_LANGUAGE:CXX>:-Wall -Wextra>)

set(HELPER_KERNELS ffi/passes/group_table.cu ffi/reference/reference.cu ffi/passes/slice_sum.cu)
set(TURING_KERNELS ffi/portable/sm75_mma.cu ffi/portable/sm75_simt.cu ffi/portable/sm75_wmma.cu)
set(AMPERE_KERNELS
  ffi/portable/sm80_mixed.cu
  ffi/portable/sm80_mma_16_bit.cu
  ffi/portable/sm80_mma_tf32_int8.cu)
set(HOPPER_KERNELS
  ffi/sm90/direct/kernel.cu
  ffi/passes/padding.cu
  ffi/passes/quantize.cu
  ffi/passes/repacking.cu
  ffi/sm90/conv/kernel.cu
  ffi/sm90/dense/sm90_dense_bf16.cu
  ffi/sm90/dense/sm90_dense_f16.cu
  ffi/sm90/dense/sm90_grouped.cu
  ffi/sm90/k_major/kernel.cu
  ffi/sm90/mixed/sm90_mixed_bf16.cu
  ffi/sm90/mixed/sm90_mixed_f16.cu)
# Portable kernels are assembled for each GPU from one PTX, so that all run the same program.
set_source_files_properties(${HELPER_KERNELS} PROPERTIES COMPILE_OPTIONS
  "-gencode=arch=compute_75,code=[sm_75,sm_80,compute_75];-gencode=arch=compute_90a,code=sm_90a")
set_source_files_properties(${TURING_KERNELS} PROPERTIES COMPILE_OPTIONS
  "-gencode=arch=compute_75,code=[sm_75,sm_80,sm_90,compute_75]")
set_source_files_properties(${AMPERE_KERNELS} PROPERTIES COMPILE_OPTIONS
  "-gencode=arch=compute_80,code=[sm_80,sm_90,compute_80]")
set_source_files_properties(${HOPPER_KERNELS} PROPERTIES COMPILE_OPTIONS
  "-gencode=arch=compute_90a,code=sm_90a")

add_library(kernels STATIC
  ${HOPPER_KERNELS}
  ${AMPERE_KERNELS}
  ${TURING_KERNELS}
  ${HELPER_KERNELS}
  ffi/codes/code_params_builder.cc
  ffi/sm90/conv/params_builder.cc
  ffi/sm90/k_major/params_builder.cc
  ffi/api/launch.cc
  ffi/sm90/mixed/params_builder.cc
  ffi/runtime/params_builder.cc
  ffi/portable/params_builder.cc
  ffi/runtime/device_query.cc
  ffi/runtime/fork.cc
  ffi/runtime/launch_kernel.cc
  ffi/runtime/tensor_map.cc)
target_link_libraries(kernels PUBLIC planner)
target_include_directories(kernels SYSTEM PUBLIC ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
target_compile_options(kernels PRIVATE
  "$<$<COMPILE_LANGUAGE:CUDA>:-Xptxas=-warn-spills$<COMMA>-warn-lmem-usage$<COMMA>-Werror>")
target_compile_definitions(kernels PRIVATE $<$<BOOL:${JAXGEMM_BOUNDED_WAITS}>:JAXGEMM_BOUNDED_WAITS>)

nanobind_add_module(_native STABLE_ABI NOMINSIZE NB_SUPPRESS_WARNINGS NB_DOMAIN jaxgemm
  ffi/reference/host.cc
  ffi/api/decode.cc
  ffi/api/handlers.cc
  ffi/api/plan_cache.cc
  ffi/api/module.cc)
target_link_libraries(_native PRIVATE kernels)
target_include_directories(_native SYSTEM PRIVATE "${JAXLIB_FOLDER}/include")
target_compile_definitions(_native PRIVATE "JAXGEMM_ARCHITECTURES=\"sm_75\",\"sm_80\",\"sm_90a\",\"compute_75\",\"compute_80\"")
# The static CUDA runtime stays private, apart from the one that XLA loads.
target_link_options(_native PRIVATE "LINKER:--exclude-libs,ALL")
install(TARGETS _native LIBRARY DESTINATION jaxgemm)
