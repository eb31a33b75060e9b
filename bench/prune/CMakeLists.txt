derail_benchmark(prune SOURCES calls.cc passes.cc sample.cc LINKS derail_base)
