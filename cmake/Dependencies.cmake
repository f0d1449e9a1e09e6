# fmt, Eigen and nlohmann-json are used as headers only, so neither the wheel nor solbound::core needs them later.
# They are looked for first among the packages of the Python in use, then on the system.
find_package(Python COMPONENTS Interpreter QUIET)
if(Python_FOUND)
  execute_process(COMMAND "${Python_EXECUTABLE}" -c "import sys; print(';'.join(filter(None, sys.path)))"
                  OUTPUT_VARIABLE python_paths OUTPUT_STRIP_TRAILING_WHITESPACE)
  foreach(path IN LISTS python_paths)
    list(APPEND CMAKE_PREFIX_PATH "${path}/cmeel.prefix" "${path}/nlohmann_json" "${path}/nanobind/cmake")
  endforeach()
endif()

find_package(fmt 11.1 CONFIG REQUIRED)
find_package(Eigen3 CONFIG REQUIRED)
# The package on the index has headers and no CMake files.
find_path(NLOHMANN_JSON_INCLUDE_DIR nlohmann/json.hpp REQUIRED NO_CACHE)

add_library(solbound_header_libraries INTERFACE)
target_link_libraries(solbound_header_libraries INTERFACE Eigen3::Eigen)
target_include_directories(solbound_header_libraries SYSTEM INTERFACE "${NLOHMANN_JSON_INCLUDE_DIR}"
                           $<TARGET_PROPERTY:fmt::fmt-header-only,INTERFACE_INCLUDE_DIRECTORIES>)
