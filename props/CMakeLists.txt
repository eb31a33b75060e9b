find_package(CLI11 REQUIRED)
find_package(rapidcheck REQUIRED)

derail_library(props_base FOLDERS harness suites/checkpoint suites/window tools/conform
  zoo/checkpoint
  LINKS derail_sim_base rapidcheck)
file(GLOB drivers CONFIGURE_DEPENDS tools/conform/python/*.py)
derail_embed(derail_props_base ${drivers})
derail_library(props TENSORS FOLDERS suites/zero suites/train tools/trainer zoo zoo/gradient
  LINKS derail_props_base derail_sim)
derail_library(crash FOLDERS tools/crash LINKS derail_props_base derail_record)
derail_library(commands QUICK FOLDERS cli report LINKS derail_props derail_crash)
target_link_libraries(derail_commands PRIVATE CLI11::CLI11)
derail_embed(derail_commands report/page.html report/page.js)
target_compile_definitions(derail_commands PRIVATE DERAIL_VERSION="${PROJECT_VERSION}")

add_executable(derail main.cc)
derail_compile_options(derail)
target_link_libraries(derail PRIVATE derail_commands)
set_target_properties(derail PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}")
