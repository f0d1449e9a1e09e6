# `make test` points FETCHCONTENT_SOURCE_DIR_GOOGLETEST at the distribution's sources where it can get them.
include(FetchContent)
set(INSTALL_GTEST OFF)
set(BUILD_GMOCK OFF)
FetchContent_Declare(googletest URL https://github.com/google/googletest/archive/refs/tags/v1.15.2.tar.gz
                     SYSTEM FIND_PACKAGE_ARGS NAMES GTest)
FetchContent_MakeAvailable(googletest)

file(GLOB test_sources CONFIGURE_DEPENDS *.cpp)
add_executable(core_tests ${test_sources} ../fuzz/mutation.cpp)
target_compile_definitions(core_tests PRIVATE SOLBOUND_FUZZ_SEEDS="${PROJECT_SOURCE_DIR}/tests/fuzz/seeds")
set_target_properties(core_tests PROPERTIES UNITY_BUILD ${SOLBOUND_UNITY} UNITY_BUILD_BATCH_SIZE 6)
target_compile_options(core_tests PRIVATE -O0)
target_link_libraries(core_tests PRIVATE solbound::core GTest::gtest_main)
