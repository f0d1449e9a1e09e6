cmake_minimum_required(VERSION 3.26)
project(solbound VERSION 0.1.0 LANGUAGES CXX)

option(SOLBOUND_PYTHON "Build the Python extension" OFF)
option(SOLBOUND_TESTS "Build the C++ tests" OFF)

set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

include(cmake/Dependencies.cmake)

file(GLOB_RECURSE core_sources CONFIGURE_DEPENDS src/solbound/*.cpp)
add_library(solbound_core STATIC ${core_sources})
add_library(solbound::core ALIAS solbound_core)
set_target_properties(solbound_core PROPERTIES EXPORT_NAME core CXX_VISIBILITY_PRESET hidden)
target_compile_features(solbound_core PUBLIC cxx_std_20)
target_compile_options(solbound_core PRIVATE -Wall -Wextra -Wno-missing-field-initializers)
target_include_directories(solbound_core PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/src> $<INSTALL_INTERFACE:include>)
target_link_libraries(solbound_core PRIVATE $<BUILD_LOCAL_INTERFACE:solbound_header_libraries>)
# The executor's inner loops are the only code that gains from the vectoriser.
file(GLOB executor_sources src/solbound/exec/*.cpp)
set_source_files_properties(${executor_sources} PROPERTIES COMPILE_OPTIONS "-O3;-fno-math-errno")

if(SOLBOUND_PYTHON)
  find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
  find_package(nanobind CONFIG REQUIRED)
  nanobind_add_module(_core NB_SUPPRESS_WARNINGS src/bindings/module.cpp)
  target_link_libraries(_core PRIVATE solbound::core)
  install(TARGETS _core LIBRARY DESTINATION solbound COMPONENT python EXCLUDE_FROM_ALL)
endif()

if(SOLBOUND_TESTS)
  add_subdirectory(tests/cpp)
endif()

install(TARGETS solbound_core EXPORT solbound ARCHIVE DESTINATION lib COMPONENT core)
install(DIRECTORY src/solbound DESTINATION include COMPONENT core FILES_MATCHING PATTERN "*.h")
install(EXPORT solbound FILE solbound-config.cmake NAMESPACE solbound:: DESTINATION lib/cmake/solbound COMPONENT core)
