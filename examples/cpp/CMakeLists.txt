cmake_minimum_required(VERSION 3.26)
project(ridge LANGUAGES CXX)

find_package(solbound CONFIG REQUIRED)
add_executable(ridge ridge.cpp)
target_link_libraries(ridge PRIVATE solbound::core)
