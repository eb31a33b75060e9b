find_library(DERAIL_XXHASH xxhash REQUIRED)
find_path(DERAIL_XXHASH_INCLUDE xxhash.h REQUIRED)
find_library(DERAIL_ZLIB z REQUIRED)
find_path(DERAIL_ZLIB_INCLUDE zlib.h REQUIRED)
find_path(DERAIL_RAPIDJSON_INCLUDE rapidjson/reader.h REQUIRED)

# Everything that needs no tensor.
derail_library(base FOLDERS env os text backends backends/shm zero/config
  checkpoint checkpoint/format checkpoint/store checkpoint/prune checkpoint/foreign
  LINKS Threads::Threads)
if(DERAIL_QUICK_BUILD AND NOT DERAIL_SANITIZE)
  # A pass reads the whole eval file, and RapidJSON is slow unless it is inlined.
  set_source_files_properties(checkpoint/format/record_scanner.cc
    PROPERTIES COMPILE_OPTIONS -O2 SKIP_PRECOMPILE_HEADERS ON)
endif()
target_include_directories(derail_base SYSTEM PRIVATE
  "${DERAIL_XXHASH_INCLUDE}" "${DERAIL_ZLIB_INCLUDE}" "${DERAIL_RAPIDJSON_INCLUDE}")
target_link_libraries(derail_base PRIVATE "${DERAIL_XXHASH}" "${DERAIL_ZLIB}")
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  set_source_files_properties(env/hash_avx2.cc PROPERTIES SKIP_PRECOMPILE_HEADERS ON
    COMPILE_OPTIONS "-mavx2;-O3")
endif()
include(backends/s3/s3.cmake)

if(NOT TARGET derail::torch)
  return()
endif()

derail_library(model TENSORS FOLDERS env/tensor zero zero/kernels checkpoint/tensor
  backends/tensor backends/c10d
  LINKS derail_base)

# The CPU's kernels need no LibTorch header, and share LibTorch's OpenMP threads.
find_library(DERAIL_HIGHWAY hwy REQUIRED)
find_path(DERAIL_HIGHWAY_INCLUDE hwy/highway.h REQUIRED)
set_source_files_properties(zero/kernels/cpu.cc PROPERTIES SKIP_PRECOMPILE_HEADERS ON
  COMPILE_OPTIONS "-fopenmp;-O2;-idirafter;${DERAIL_HIGHWAY_INCLUDE}")
target_link_libraries(derail_model PRIVATE "${DERAIL_HIGHWAY}" -fopenmp)

# See backends/c10d/gloo_declarations.h.
foreach(header algorithm.h common/error.h context.h rendezvous/store.h transport/device.h)
  file(CONFIGURE OUTPUT gloo-headers/gloo/${header}
    CONTENT "#include \"model/backends/c10d/gloo_declarations.h\"\n")
endforeach()
set_source_files_properties(backends/c10d/gloo.cc PROPERTIES SKIP_PRECOMPILE_HEADERS ON
  COMPILE_OPTIONS -O0 INCLUDE_DIRECTORIES "${CMAKE_CURRENT_BINARY_DIR}/gloo-headers")

include(cmake/cuda.cmake)
