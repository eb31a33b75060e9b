# `cmake --install`: the programs, and derail::model and derail::sim for find_package(derail).

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

# Each of these is a promise to users. They include no other header of the project.
set(public_headers
  model/backends/c10d/connect.h
  model/backends/local.h
  model/backends/posix.h
  model/backends/rendezvous.h
  model/backends/storage_for.h
  model/backends/tensor/device.h
  model/checkpoint/checkpoint.h
  model/checkpoint/directory.h
  model/checkpoint/eval_log.h
  model/checkpoint/manager.h
  model/checkpoint/retention.h
  model/checkpoint/tensor/engine_checkpoint.h
  model/env/collectives.h
  model/env/env.h
  model/env/error.h
  model/env/files.h
  model/env/log.h
  model/env/storage.h
  model/env/tasks.h
  model/zero/config/config.h
  model/zero/config/deepspeed.h
  model/zero/engine.h
  model/zero/progress.h
  sim/check.h
  sim/fault.h)
foreach(header IN LISTS public_headers)
  get_filename_component(folder ${header} DIRECTORY)
  install(FILES ${header} DESTINATION include/derail/${folder})
endforeach()

install(TARGETS derail_base derail_sim_base EXPORT derail)
if(TARGET derail_model)
  install(TARGETS derail_model derail_sim EXPORT derail)
endif()
if(TARGET derail_s3)
  install(TARGETS derail_s3 DESTINATION ${CMAKE_INSTALL_LIBDIR}/derail)
endif()
file(RELATIVE_PATH plugins "${CMAKE_INSTALL_FULL_BINDIR}" "${CMAKE_INSTALL_FULL_LIBDIR}/derail")
foreach(program derail derail_tensors)
  if(TARGET ${program})
    # LibTorch and the other packages stay where the build found them.
    set_target_properties(${program} PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON
      INSTALL_RPATH "$ORIGIN/${plugins}")
    install(TARGETS ${program})
  endif()
endforeach()

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/derail)
install(EXPORT derail NAMESPACE derail:: FILE derail-targets.cmake DESTINATION ${package_dir})
configure_file(model/cmake/derail-config.cmake.in derail-config.cmake @ONLY)
write_basic_package_version_file(derail-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES model/cmake/torch.cmake "${PROJECT_BINARY_DIR}/derail-config.cmake"
  "${PROJECT_BINARY_DIR}/derail-config-version.cmake" DESTINATION ${package_dir})
