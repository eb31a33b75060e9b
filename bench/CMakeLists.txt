add_custom_target(derail_benchmarks)
find_package(benchmark REQUIRED)

# derail_benchmark(NAME SOURCES file... LINKS target...)
# The program bench_NAME, which `./dev bench` runs. Google Benchmark gives it its main().
function(derail_benchmark name)
  cmake_parse_arguments(arg "" "" "SOURCES;LINKS" ${ARGN})
  set(target bench_${name})
  add_executable(${target} EXCLUDE_FROM_ALL ${arg_SOURCES})
  derail_compile_options(${target})
  target_link_libraries(${target} PRIVATE ${arg_LINKS} fmt::fmt nlohmann_json::nlohmann_json
    benchmark::benchmark_main)
  add_dependencies(derail_benchmarks ${target})
endfunction()

derail_benchmark(reduce_kernels SOURCES reduce/kernels.cc LINKS derail_model)
target_compile_options(bench_reduce_kernels PRIVATE -fopenmp)
derail_benchmark(reduce_collectives SOURCES reduce/collectives.cc LINKS derail_props)
derail_benchmark(reduce_step SOURCES reduce/step.cc LINKS derail_props)
derail_benchmark(prune SOURCES prune/calls.cc prune/passes.cc prune/sample.cc LINKS derail_base)
if(DERAIL_HAS_RECORDER)
  derail_benchmark(crash SOURCES crash/states.cc LINKS derail_crash)
endif()
derail_benchmark(io SOURCES io/checkpoint.cc LINKS derail_model)
derail_benchmark(simulator SOURCES sim/simulator.cc ../props/zoo/catalog.cc
  LINKS derail_props derail_crash)
