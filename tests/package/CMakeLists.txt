# A user's project, which knows only an installed dodiff.
cmake_minimum_required(VERSION 3.25)
project(outside LANGUAGES CXX)

find_package(dodiff 0.1 REQUIRED)
add_executable(outside main.cpp)
target_link_libraries(outside PRIVATE dodiff::dodiff)

# Warnings in dodiff's headers count too.
set_target_properties(outside PROPERTIES NO_SYSTEM_FROM_IMPORTED ON)
target_compile_options(outside PRIVATE -Wall -Wextra -Wpedantic -Werror)
