find_package(GTest REQUIRED)
include(GoogleTest)

add_custom_target(derail_tests)
# Those that need neither tensors nor the derail program. They have the label "plain".
add_custom_target(derail_plain_tests)

# Tests are not optimised: they spend their time in the libraries.
function(derail_test_options target)
  derail_compile_options(${target})
  target_compile_options(${target} PRIVATE -O0)
  target_include_directories(${target} PRIVATE "${PROJECT_SOURCE_DIR}")
  target_link_libraries(${target} PRIVATE GTest::gmock fmt::fmt nlohmann_json::nlohmann_json)
endfunction()

# All test programs share two precompiled headers: one with tensors and one without.
set(test_headers ${DERAIL_COMMON_HEADERS} <gmock/gmock.h> <gtest/gtest.h>)
derail_sources(support_sources support)
add_library(test_support STATIC EXCLUDE_FROM_ALL ${support_sources})
derail_test_options(test_support)
target_link_libraries(test_support PUBLIC derail_base)
derail_precompile(test_support ${test_headers})
set_source_files_properties(support/paths.cc PROPERTIES SKIP_PRECOMPILE_HEADERS ON
  COMPILE_DEFINITIONS
  "DERAIL_SOURCE_DIR=\"${PROJECT_SOURCE_DIR}\";DERAIL_BUILD_DIR=\"${PROJECT_BINARY_DIR}\"")

derail_sources(tensor_support_sources support/tensor)
add_library(test_tensor_support STATIC EXCLUDE_FROM_ALL ${tensor_support_sources})
derail_test_options(test_tensor_support)
target_link_libraries(test_tensor_support PUBLIC derail::torch)
derail_precompile(test_tensor_support ${test_headers} ${DERAIL_TENSOR_HEADERS})

# derail_test(FOLDER [TENSORS] [PROGRAM] LINKS target...)
# One program from the files of a folder: model/zero gives test_model_zero. PROGRAM says that it
# runs the derail program.
function(derail_test folder)
  cmake_parse_arguments(arg "TENSORS;PROGRAM" "" "LINKS" ${ARGN})
  string(REPLACE "/" "_" target "test_${folder}")
  derail_sources(sources ${folder})
  add_executable(${target} EXCLUDE_FROM_ALL ${sources})
  derail_test_options(${target})
  # A shared precompiled header needs the same flags in libraries and programs.
  set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE OFF)
  target_compile_options(${target} PRIVATE -fPIC)
  target_link_libraries(${target} PRIVATE test_support ${arg_LINKS} GTest::gtest_main)
  if(arg_TENSORS)
    target_link_libraries(${target} PRIVATE test_tensor_support)
    target_precompile_headers(${target} REUSE_FROM test_tensor_support)
  else()
    target_precompile_headers(${target} REUSE_FROM test_support)
  endif()
  if(arg_PROGRAM)
    # Only when all tests are built, so that one of a light command is quick to build alone.
    add_dependencies(${target} derail)
    add_dependencies(derail_tests derail_programs)
  endif()
  add_dependencies(derail_tests ${target})
  set(label other)
  if(NOT arg_TENSORS AND NOT arg_PROGRAM)
    set(label plain)
    add_dependencies(derail_plain_tests ${target})
  endif()
  gtest_discover_tests(${target} DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 120
    NO_PRETTY_VALUES PROPERTIES TIMEOUT 1800 LABELS ${label})
endfunction()

derail_test(model/os LINKS derail_base)
derail_test(model/text LINKS derail_base)
derail_test(model/backends LINKS derail_sim_base)
derail_test(model/backends/posix LINKS derail_base)
target_link_options(test_model_backends_posix PRIVATE
  "LINKER:--wrap=open,--wrap=write,--wrap=pread,--wrap=fsync,--wrap=rename")
derail_test(model/backends/c10d TENSORS LINKS derail_sim)
if(DERAIL_HAS_S3)
  derail_test(model/backends/s3 LINKS derail_sim_base rapidcheck ${CMAKE_DL_LIBS})
  add_dependencies(test_model_backends_s3 derail_s3)
endif()
derail_test(model/checkpoint LINKS derail_sim_base)
derail_test(model/checkpoint/foreign LINKS derail_sim_base)
derail_test(model/checkpoint/tensor TENSORS LINKS derail_sim)
# RapidCheck's headers are slow to compile, so each of these two is compiled as one file.
derail_test(model/properties LINKS derail_base rapidcheck)
derail_unite(test_model_properties model/properties)
derail_test(model/properties/tensor TENSORS LINKS derail_props_base derail_sim rapidcheck)
derail_unite(test_model_properties_tensor model/properties/tensor)
derail_test(model/zero TENSORS LINKS derail_props)
derail_test(model/zero/config LINKS derail_base)
derail_test(model/zero/kernels TENSORS LINKS derail_model)
target_include_directories(test_model_zero_kernels SYSTEM PRIVATE "${DERAIL_HIGHWAY_INCLUDE}")

derail_test(sim LINKS derail_sim_base)
derail_test(sim/example LINKS derail_sim_base)
derail_test(sim/storage LINKS derail_sim_base rapidcheck)
derail_test(sim/tensor TENSORS LINKS derail_sim)

derail_test(props/harness LINKS derail_props_base)
derail_test(props/suites/checkpoint LINKS derail_props_base)
derail_test(props/suites/prune LINKS derail_props_base)
derail_test(props/tools/conform LINKS derail_props_base)
derail_test(props/tools/conform/tensor TENSORS LINKS derail_sim)
derail_test(props/suites/window LINKS derail_props_base)
derail_test(props/suites/zero TENSORS LINKS derail_props)
derail_test(props/suites/standin TENSORS LINKS derail_props)
derail_test(props/tools/trainer TENSORS PROGRAM LINKS derail_props)
add_dependencies(test_props_tools_trainer derail_programs)
derail_test(props/suites/train TENSORS LINKS derail_props)
derail_test(props/harness/search LINKS derail_commands)
derail_test(props/cli PROGRAM LINKS derail_base)

if(DERAIL_HAS_RECORDER)
  derail_test(sim/record LINKS derail_record)
  derail_test(sim/job LINKS derail_record)
  derail_test(props/tools/crash LINKS derail_crash)
  derail_test(props/tools/run LINKS derail_crash)
  add_executable(record_actor EXCLUDE_FROM_ALL sim/record/actor/actor.cc)
  target_link_libraries(record_actor PRIVATE Threads::Threads)
  add_dependencies(test_sim_record record_actor)
  add_dependencies(test_props_cli record_actor)
endif()

# The programs that have tests named Cuda*, for .ci/gpu.
add_custom_target(derail_gpu_tests)
add_dependencies(derail_gpu_tests test_model_backends_c10d test_model_zero_kernels
  test_props_tools_trainer)
