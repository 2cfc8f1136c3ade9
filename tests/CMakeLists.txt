find_package(Catch2 3 CONFIG REQUIRED)

file(GLOB_RECURSE test_sources CONFIGURE_DEPENDS graph/*.cpp ops/*.cpp passes/*.cpp runtime/*.cpp support/*.cpp tools/*.cpp)
add_executable(dodiff-tests ${test_sources})
target_link_libraries(dodiff-tests PRIVATE dodiff_objects Catch2::Catch2WithMain)
# The time goes into compiling the tests, not into running them.
target_compile_options(dodiff-tests PRIVATE -O0 -Wno-error)

set_source_files_properties(support/files.cpp PROPERTIES COMPILE_DEFINITIONS DODIFF_SOURCE_DIR="${PROJECT_SOURCE_DIR}")

add_test(NAME unit COMMAND dodiff-tests)
