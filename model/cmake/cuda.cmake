# Adds the CUDA kernels and NCCL to derail_model.

set(DERAIL_CUDA AUTO CACHE STRING "Build the CUDA kernels and NCCL: ON, OFF or AUTO")
set(DERAIL_CUDA_ARCHITECTURES "" CACHE STRING
  "Compute capabilities to compile for; by default 80, 90, and 100 if nvcc knows it")
if(NOT DERAIL_CUDA)
  return()
endif()

set(cuda_includes "")
set(absent_header "")
if(DERAIL_TORCH_HAS_CUDA)
  find_package(CUDAToolkit 12.1 QUIET)
  # ProcessGroupNCCL.hpp needs all four. pip puts them beside the `torch` folder.
  set(libraries nccl cublas cusolver cusparse)
  set(headers nccl.h cublas_v2.h cusolverDn.h cusparse.h)
  set(from_pip "${DERAIL_TORCH_ROOT}/../nvidia")
  foreach(library header IN ZIP_LISTS libraries headers)
    string(TOUPPER "DERAIL_${library}_INCLUDE" variable)
    find_path(${variable} ${header} HINTS "${from_pip}/${library}/include"
      ${CUDAToolkit_INCLUDE_DIRS} "${from_pip}/cu${CUDAToolkit_VERSION_MAJOR}/include")
    if(NOT ${variable})
      set(absent_header "${header} was not found; set ${variable}")
    endif()
    list(APPEND cuda_includes "${${variable}}")
  endforeach()
endif()
if(NOT DERAIL_TORCH_HAS_CUDA)
  set(missing "the LibTorch in ${DERAIL_TORCH_ROOT} has no CUDA")
elseif(NOT CUDAToolkit_FOUND)
  set(missing "nvcc 12.1 or later was not found; set CUDAToolkit_ROOT")
else()
  set(missing "${absent_header}")
endif()
if(missing AND DERAIL_CUDA STREQUAL "AUTO")
  message(STATUS "derail: no CUDA kernels or NCCL, since ${missing}")
  return()
elseif(missing)
  message(FATAL_ERROR "DERAIL_CUDA is on, but ${missing}.")
endif()

if(NOT DERAIL_CUDA_ARCHITECTURES)
  set(DERAIL_CUDA_ARCHITECTURES 80 90)
  if(CUDAToolkit_VERSION VERSION_GREATER_EQUAL 12.8)
    list(APPEND DERAIL_CUDA_ARCHITECTURES 100)
  endif()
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
  DEPENDS zero/kernels/cuda.cu zero/kernels/grid.h zero/kernels/passes.h zero/kernels/kernels.h
  VERBATIM)

target_sources(derail_model PRIVATE "${cuda_object}" backends/c10d/nccl/nccl.cc)
target_compile_definitions(derail_model PRIVATE DERAIL_CUDA)
target_include_directories(derail_model SYSTEM PRIVATE
  "${DERAIL_NCCL_INCLUDE}" ${CUDAToolkit_INCLUDE_DIRS} ${cuda_includes})
target_link_libraries(derail_model PRIVATE "${CUDA_cudart_LIBRARY}")
