# Adds the S3 back end to derail_base, or a stand-in that says that it is missing.

set(DERAIL_S3 AUTO CACHE STRING "Support s3:// through aws-sdk-cpp: ON, OFF or AUTO")
set(DERAIL_HAS_S3 OFF CACHE INTERNAL "")
if(DERAIL_S3)
  find_path(DERAIL_AWS_INCLUDE aws/s3/S3Client.h)
  find_library(DERAIL_AWS_S3 aws-cpp-sdk-s3)
  find_library(DERAIL_AWS_CORE aws-cpp-sdk-core)
  find_library(DERAIL_AWS_CRT aws-crt-cpp)
  if(DERAIL_AWS_INCLUDE AND DERAIL_AWS_S3 AND DERAIL_AWS_CORE AND DERAIL_AWS_CRT)
    set(DERAIL_HAS_S3 ON CACHE INTERNAL "")
  elseif(NOT DERAIL_S3 STREQUAL "AUTO")
    message(FATAL_ERROR "aws-sdk-cpp was not found. Add its folder to CMAKE_PREFIX_PATH.")
  endif()
endif()

target_sources(derail_base PRIVATE backends/s3/settings.cc)
if(DERAIL_HAS_S3)
  target_sources(derail_base PRIVATE backends/s3/store.cc)
  # Its time goes in the network, and optimising the SDK's headers is slow.
  set_source_files_properties(backends/s3/store.cc PROPERTIES SKIP_PRECOMPILE_HEADERS ON
    COMPILE_OPTIONS "-O0;-idirafter;${DERAIL_AWS_INCLUDE}")
  # Programs that never open storage by name do not load the SDK.
  target_link_libraries(derail_base PRIVATE "-Wl,--push-state,--as-needed"
    "${DERAIL_AWS_S3}" "${DERAIL_AWS_CORE}" "${DERAIL_AWS_CRT}" "-Wl,--pop-state")
else()
  target_sources(derail_base PRIVATE backends/s3/absent.cc)
endif()

# See plugin.h.
if(DERAIL_HAS_S3 AND (DERAIL_PROGRAM OR DERAIL_TESTS))
  add_library(derail_s3 MODULE backends/s3/plugin.cc)
  derail_compile_options(derail_s3)
  target_link_libraries(derail_s3 PRIVATE derail_base ${CMAKE_DL_LIBS})
  set_target_properties(derail_s3 PROPERTIES OUTPUT_NAME derail-s3
    LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}" INSTALL_RPATH_USE_LINK_PATH ON)

  add_library(derail_s3_loader OBJECT backends/s3/loader.cc)
  derail_compile_options(derail_s3_loader)
  target_link_libraries(derail_s3_loader PUBLIC derail_base ${CMAKE_DL_LIBS})
endif()
