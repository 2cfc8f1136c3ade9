add_custom_target(dodiff_tools DEPENDS dodiff)

file(GLOB bench_sources CONFIGURE_DEPENDS bench/*.cpp)
if(DODIFF_BUILD_TESTS AND bench_sources)
  add_executable(dodiff-bench ${bench_sources})
  target_include_directories(dodiff-bench PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(dodiff-bench PRIVATE dodiff::dodiff fmt::fmt OpenMP::OpenMP_CXX)
endif()
