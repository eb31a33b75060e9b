# Adds the CUDA kernels and NCCL to derail_model.

set(DERAIL_CUDA AUTO CACHE STRING "Build the CUDA kernels and NCCL: ON, OFF or AUTO")
set(DERAIL_CUDA_ARCHITECTURES "80;90;100" CACHE STRING
  "Compute capabilities to compile for. Any other GPU from 7.5 up compiles the kernels when it runs.")
if(NOT DERAIL_CUDA)
  return()
endif()

if(DERAIL_TORCH_HAS_CUDA)
  find_package(CUDAToolkit 12.1 QUIET)
  # pip puts NCCL beside the `torch` folder.
  find_path(DERAIL_NCCL_INCLUDE nccl.h
    HINTS "${DERAIL_TORCH_ROOT}/../nvidia/nccl/include" ${CUDAToolkit_INCLUDE_DIRS})
endif()
if(NOT DERAIL_TORCH_HAS_CUDA)
  set(missing "the LibTorch in ${DERAIL_TORCH_ROOT} has no CUDA")
elseif(NOT CUDAToolkit_FOUND)
  set(missing "nvcc 12.1 or later was not found; set CUDAToolkit_ROOT")
elseif(NOT DERAIL_NCCL_INCLUDE)
  set(missing "nccl.h was not found; set DERAIL_NCCL_INCLUDE")
else()
  set(missing "")
endif()
if(missing AND DERAIL_CUDA STREQUAL "AUTO")
  message(STATUS "derail: no CUDA kernels or NCCL, since ${missing}")
  return()
elseif(missing)
  message(FATAL_ERROR "DERAIL_CUDA is on, but ${missing}.")
endif()

# A plain command, because a project that fetches this one would have to enable the CUDA language.
set(cuda_object "${CMAKE_CURRENT_BINARY_DIR}/cuda_kernels.o")
list(TRANSFORM DERAIL_CUDA_ARCHITECTURES REPLACE ".+" "-gencode=arch=compute_\\0,code=sm_\\0"
  OUTPUT_VARIABLE cuda_targets)
add_custom_command(OUTPUT "${cuda_object}"
  COMMAND "${CUDAToolkit_NVCC_EXECUTABLE}" -ccbin "${CMAKE_CXX_COMPILER}" -std=c++20 -O2
    --fmad=false -Xcompiler=-fPIC ${cuda_targets} -gencode=arch=compute_75,code=compute_75
    "-I${PROJECT_SOURCE_DIR}" -c "${CMAKE_CURRENT_SOURCE_DIR}/zero/kernels/cuda.cu"
    -o "${cuda_object}"
  DEPENDS zero/kernels/cuda.cu zero/kernels/passes.h zero/kernels/kernels.h
  VERBATIM)

target_sources(derail_model PRIVATE "${cuda_object}" backends/c10d/nccl/nccl.cc)
target_compile_definitions(derail_model PRIVATE DERAIL_CUDA)
target_include_directories(derail_model SYSTEM PRIVATE
  "${DERAIL_NCCL_INCLUDE}" ${CUDAToolkit_INCLUDE_DIRS})
target_link_libraries(derail_model PRIVATE "${CUDA_cudart_LIBRARY}")
