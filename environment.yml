# Everything that builds, tests and lints the C++ code. ./dev creates it.
name: derail
channels:
  - conda-forge
  - nodefaults
dependencies:
  - libtorch=2.10.0=cpu_mkl*
  - cxx-compiler=2.0.0
  - cmake=4.4.4
  - ninja=1.13.2
  - ccache=4.14
  - aws-sdk-cpp=1.11.833
  - benchmark=1.9.5
  - cli11=2.7.2
  - fmt=12.1.0
  - gmock=1.17.0
  - gtest=1.17.0
  - libhwy=1.4.0
  - libseccomp=2.6.0
  - nlohmann_json=3.12.0
  - rapidcheck=2023.4.13
  - xxhash=0.8.3
  # The S3 server that the tests start.
  - seaweedfs=4.18
  # clang-tidy needs the compiler headers of its own version.
  - clang-22=22.1.0
  - clang-tools=22.1.0
