# A project of its own that uses derail: the installed package, or with DERAIL_URL a git repository.
cmake_minimum_required(VERSION 3.22)
project(line_fit LANGUAGES CXX)

if(DERAIL_URL)
  include(FetchContent)
  FetchContent_Declare(derail GIT_REPOSITORY "${DERAIL_URL}" GIT_TAG "${DERAIL_TAG}")
  FetchContent_MakeAvailable(derail)
else()
  find_package(derail 0.1 REQUIRED)
endif()

add_executable(line_fit line_fit.cc)
# Training alone needs only derail::model.
target_link_libraries(line_fit PRIVATE derail::model derail::sim)
