# Finds nvcc and the headers that Python packages hold, and turns CUDA on.

# Sets `result` to the first folder of the Python package `name`, or to "" if there is none.
function(find_python_package_folder name result)
  execute_process(
    COMMAND "${Python_EXECUTABLE}" -c
            "import importlib.util as u; print(*list(u.find_spec('${name}').submodule_search_locations)[:1])"
    OUTPUT_VARIABLE folder OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  set(${result} "${folder}" PARENT_SCOPE)
endfunction()

find_python_package_folder(jaxlib JAXLIB_FOLDER)
if(NOT EXISTS "${JAXLIB_FOLDER}/include/xla/ffi/api/ffi.h")
  message(FATAL_ERROR "XLA's FFI headers were not found. Install jaxlib==0.10.2, or let pip "
                      "isolate the build.")
endif()

# CUDACXX wins, then NVIDIA's wheels, whose version is pinned, then the system's toolkit.
find_python_package_folder(nvidia.cu13 CUDA_WHEELS)
if(NOT DEFINED CMAKE_CUDA_COMPILER AND NOT DEFINED ENV{CUDACXX} AND EXISTS "${CUDA_WHEELS}/bin/nvcc")
  set(CMAKE_CUDA_COMPILER "${CUDA_WHEELS}/bin/nvcc" CACHE FILEPATH "The CUDA compiler")
endif()
if(CMAKE_CUDA_COMPILER STREQUAL "${CUDA_WHEELS}/bin/nvcc")
  string(APPEND CMAKE_CUDA_FLAGS " \"-L${CUDA_WHEELS}/lib\"")  # nvcc itself looks in lib64
endif()
string(APPEND CMAKE_CUDA_FLAGS " -isystem \"${CMAKE_CURRENT_LIST_DIR}/glibc_shim\"")
set(CMAKE_CUDA_ARCHITECTURES OFF)
enable_language(CUDA)
if(CMAKE_CUDA_COMPILER_VERSION VERSION_LESS 13.0)
  message(FATAL_ERROR "${CMAKE_CUDA_COMPILER} is version ${CMAKE_CUDA_COMPILER_VERSION}, but 13.0 "
                      "or later is needed. Unset CUDACXX to build with NVIDIA's wheels.")
endif()

find_program(CCACHE ccache)
if(CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER "${CCACHE}")
  set(CMAKE_CUDA_COMPILER_LAUNCHER "${CCACHE}")
endif()
list(PREPEND CMAKE_CUDA_COMPILER_LAUNCHER
     "${Python_EXECUTABLE}" "${CMAKE_CURRENT_LIST_DIR}/strict_nvcc.py")
