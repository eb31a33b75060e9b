# Defines derail::torch if there is a LibTorch on CMAKE_PREFIX_PATH: a conda environment, an
# unpacked LibTorch, or the `torch` folder of a pip installation. TorchConfig.cmake is not used,
# since for a CUDA build it demands a whole toolkit of the matching version even from code with no
# kernel.

if(TARGET derail::torch)
  return()
endif()

find_library(DERAIL_TORCH_CPU torch_cpu)
if(NOT DERAIL_TORCH_CPU)
  return()
endif()
get_filename_component(DERAIL_TORCH_LIB_DIR "${DERAIL_TORCH_CPU}" DIRECTORY)
get_filename_component(DERAIL_TORCH_ROOT "${DERAIL_TORCH_LIB_DIR}" DIRECTORY)

add_library(derail::torch INTERFACE IMPORTED GLOBAL)
set(DERAIL_TORCH_INCLUDE "${DERAIL_TORCH_ROOT}/include")
file(GLOB DERAIL_TORCH_FMT "${DERAIL_TORCH_LIB_DIR}/libfmt*.so*")
if(EXISTS "${DERAIL_TORCH_INCLUDE}/fmt" AND NOT DERAIL_TORCH_FMT)
  # PyTorch's own builds carry the headers of another fmt, and of more, which must not hide ours.
  set(DERAIL_TORCH_INCLUDE "${CMAKE_CURRENT_BINARY_DIR}/derail-torch-headers")
  file(MAKE_DIRECTORY "${DERAIL_TORCH_INCLUDE}")
  foreach(folder ATen c10 caffe2 torch)
    file(CREATE_LINK "${DERAIL_TORCH_ROOT}/include/${folder}" "${DERAIL_TORCH_INCLUDE}/${folder}"
      SYMBOLIC)
  endforeach()
endif()
target_include_directories(derail::torch INTERFACE
  "${DERAIL_TORCH_INCLUDE}" "${DERAIL_TORCH_INCLUDE}/torch/csrc/api/include")
target_link_libraries(derail::torch INTERFACE
  "${DERAIL_TORCH_CPU}" "${DERAIL_TORCH_LIB_DIR}/libc10.so")
# LibTorch finds its own dependencies at run time.
target_link_options(derail::torch INTERFACE "LINKER:--allow-shlib-undefined")

if(EXISTS "${DERAIL_TORCH_LIB_DIR}/libtorch_cuda.so")
  set(DERAIL_TORCH_HAS_CUDA ON)
  # It registers its operators when loaded, so it must stay linked though no symbol is named.
  target_link_libraries(derail::torch INTERFACE
    "-Wl,--push-state,--no-as-needed" "${DERAIL_TORCH_LIB_DIR}/libtorch_cuda.so" "-Wl,--pop-state"
    "${DERAIL_TORCH_LIB_DIR}/libc10_cuda.so")
endif()
