# MPICH, a peer of the collectives, and what draws the chart of the benchmarks.
name: derail-bench
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12.15
  - matplotlib-base=3.11.2
  - mpi4py=4.1.2
  - mpich=5.0.2
  - numpy=2.5.4
