find_package(CLI11 REQUIRED)
find_package(Eigen3 REQUIRED NO_MODULE)
find_package(rapidcheck REQUIRED)
find_library(DERAIL_LIBEDIT edit REQUIRED)
find_path(DERAIL_LIBEDIT_INCLUDE histedit.h REQUIRED)

derail_library(props_base FOLDERS harness findings suites/checkpoint suites/prune suites/window
  tools/conform zoo/checkpoint
  LINKS derail_sim_base derail_record rapidcheck)
target_include_directories(derail_props_base SYSTEM PRIVATE "${DERAIL_ZLIB_INCLUDE}")
target_link_libraries(derail_props_base PRIVATE "${DERAIL_ZLIB}")
derail_embed_python(derail_props_base tools/conform)
derail_embed(derail_props_base findings/page.html findings/page.js findings/chart.js
  findings/overview.js)
# The checks of `derail run`, a folder each.
file(GLOB checks CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" tools/run/checks/*/*.cc)
list(TRANSFORM checks REPLACE "/[^/]*$" "")
list(REMOVE_DUPLICATES checks)
derail_library(crash FOLDERS tools/crash tools/run tools/run/checks ${checks}
  LINKS derail_props_base derail_record)
target_include_directories(derail_crash SYSTEM PRIVATE "${DERAIL_LIBEDIT_INCLUDE}")
target_link_libraries(derail_crash PRIVATE "${DERAIL_LIBEDIT}")
file(GLOB pictures CONFIGURE_DEPENDS tools/run/checks/*/*.js)
derail_embed(derail_crash ${pictures})
target_link_libraries(derail_crash PRIVATE Eigen3::Eigen)
# Eigen's headers take seconds to compile. Without optimisation, they do not compile after fmt's.
set_source_files_properties(tools/run/checks/gradients/least_squares.cc
  PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON SKIP_PRECOMPILE_HEADERS ON)
derail_library(commands QUICK FOLDERS cli tools/check zoo LINKS derail_props_base derail_crash)
target_link_libraries(derail_commands PRIVATE CLI11::CLI11)
target_compile_definitions(derail_commands PRIVATE DERAIL_VERSION="${PROJECT_VERSION}")

# Both programs, or the one that this build can make. props/cli/tensors.h tells them apart.
add_custom_target(derail_programs)

# derail_program(TARGET FOLDER LINKS...)
function(derail_program target folder)
  derail_sources(sources ${folder})
  add_executable(${target} main.cc ${sources})
  derail_compile_options(${target})
  target_link_libraries(${target} PRIVATE derail_commands ${ARGN} fmt::fmt
    nlohmann_json::nlohmann_json)
  derail_unite(${target} ${folder})
  if(DERAIL_QUICK_BUILD)
    target_compile_options(${target} PRIVATE -O0)
    # The linker keeps the first copy of each template function, so the optimised ones go first.
    # It would also hand the others to libstdc++ and LibTorch.
    target_link_options(${target} PRIVATE
      "LINKER:--whole-archive,$<TARGET_FILE:derail_sim_base>,$<TARGET_FILE:derail_props_base>,--no-whole-archive"
      "LINKER:--exclude-libs,$<TARGET_FILE_NAME:derail_commands>")
  endif()
  string(REPLACE "_" "-" name ${target})
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${name}
    RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}" BUILD_RPATH "$ORIGIN")
  if(TARGET derail_s3)
    target_link_libraries(${target} PRIVATE derail_s3_loader)
    add_dependencies(${target} derail_s3)
  endif()
  add_dependencies(derail_programs ${target})
endfunction()

derail_program(derail cli/light)
if(TARGET derail::torch)
  derail_library(props TENSORS FOLDERS suites/zero suites/train tools/trainer zoo/gradient
    LINKS derail_props_base derail_sim)
  derail_program(derail_tensors cli/tensor derail_props)
endif()
