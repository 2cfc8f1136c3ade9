find_package(CLI11 CONFIG REQUIRED)

file(GLOB shared_sources CONFIGURE_DEPENDS shared/*.cpp)
add_library(dodiff_cli STATIC ${shared_sources})
target_include_directories(dodiff_cli PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(dodiff_cli PUBLIC dodiff::dodiff CLI11::CLI11 fmt::fmt)
target_compile_definitions(dodiff_cli PUBLIC CLI11_COMPILE PRIVATE DODIFF_VERSION="${PROJECT_VERSION}")
set_source_files_properties(shared/cli11.cpp PROPERTIES COMPILE_OPTIONS -O0)

# graph_run.cpp becomes graph-run, and so on.
add_custom_target(dodiff_tools)
file(GLOB tool_sources CONFIGURE_DEPENDS *.cpp)
foreach(source IN LISTS tool_sources)
  cmake_path(GET source STEM tool)
  string(REPLACE _ - tool ${tool})
  add_executable(${tool} ${source})
  target_link_libraries(${tool} PRIVATE dodiff_cli)
  add_dependencies(dodiff_tools ${tool})
  install(TARGETS ${tool})
endforeach()

if(DODIFF_BUILD_TESTS)
  add_subdirectory(bench)
endif()

if(TARGET dodiff::mpi)
  target_link_libraries(graph-train PRIVATE dodiff::mpi)
  target_compile_definitions(graph-train PRIVATE DODIFF_HAS_MPI)
  if(DODIFF_BUILD_TESTS)
    add_dependencies(dodiff-bench graph-train)
    target_compile_definitions(dodiff-bench PRIVATE
      DODIFF_MPIEXEC="${MPIEXEC_EXECUTABLE}" DODIFF_GRAPH_TRAIN="$<TARGET_FILE:graph-train>")
  endif()
endif()
