# The Python under every environment that .ci/python/path makes.
name: derail-python
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11.17
  - pip=26.2.1
