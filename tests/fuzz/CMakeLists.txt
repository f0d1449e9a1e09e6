# A project of its own, as it needs clang and other flags. run.sh builds and runs it.
cmake_minimum_required(VERSION 3.26)
project(solbound_fuzzers LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
include(../../cmake/Dependencies.cmake)
cmake_path(SET sources NORMALIZE ${PROJECT_SOURCE_DIR}/../../src)

set(sanitizers -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all)
add_library(sanitized INTERFACE)
# The assertions see an index beyond a vector's size but within its capacity. Tracing comparisons and stack depths
# costs more runs than it finds paths, since the seeds hold every word.
target_compile_options(sanitized INTERFACE -O1 -gline-tables-only -D_GLIBCXX_ASSERTIONS ${sanitizers}
                       -fno-sanitize-coverage=trace-cmp,stack-depth,indirect-calls)
target_link_options(sanitized INTERFACE ${sanitizers})
target_include_directories(sanitized INTERFACE ${sources})
target_link_libraries(sanitized INTERFACE solbound_header_libraries)

foreach(folder support affine ir lower lower/aten lower/lax lower/onnx lower/engine trace diagnose/recorded)
  cmake_path(GET folder FILENAME name)
  file(GLOB files CONFIGURE_DEPENDS ${sources}/solbound/${folder}/*.cpp)
  add_library(${name} OBJECT ${files})
  set_target_properties(${name} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  target_link_libraries(${name} PRIVATE sanitized)
  list(APPEND folders ${name})
endforeach()

target_sources(recorded PRIVATE ${sources}/solbound/diagnose/gap/collectives.cpp
               ${sources}/solbound/diagnose/gap/window.cpp)

add_library(mutation OBJECT mutation.cpp)
target_compile_options(mutation PRIVATE -O2)

foreach(target parser op_graph trace)
  add_executable(fuzz_${target} fuzzer.cpp)
  target_compile_definitions(fuzz_${target} PRIVATE SOLBOUND_FUZZ_TARGET=accepts_${target}_input)
  target_link_libraries(fuzz_${target} PRIVATE sanitized mutation ${folders})
endforeach()
