find_library(DERAIL_XXHASH xxhash REQUIRED)
find_path(DERAIL_XXHASH_INCLUDE xxhash.h REQUIRED)

# Everything that needs no tensor.
derail_library(base FOLDERS env text backends checkpoint checkpoint/foreign zero/config
  LINKS Threads::Threads)
target_include_directories(derail_base SYSTEM PRIVATE "${DERAIL_XXHASH_INCLUDE}")
target_link_libraries(derail_base PRIVATE "${DERAIL_XXHASH}")
include(backends/s3/s3.cmake)

derail_library(model TENSORS FOLDERS env/tensor zero zero/kernels checkpoint/tensor
  backends/tensor backends/c10d
  LINKS derail_base)
