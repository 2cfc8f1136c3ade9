find_package(onnxruntime CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(dodiff-bench ${sources})
add_dependencies(dodiff-bench graph-train)
target_include_directories(dodiff-bench PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(dodiff-bench PRIVATE dodiff::dodiff DNNL::dnnl fmt::fmt onnxruntime::onnxruntime OpenMP::OpenMP_CXX)
# The loops that dodiff races get all that the compiler can do on this machine.
target_compile_options(dodiff-bench PRIVATE -march=native -fno-math-errno)
target_precompile_headers(dodiff-bench PRIVATE ${common_headers})

add_executable(derivative-graphs EXCLUDE_FROM_ALL peers/derivative_graphs.cpp)
target_link_libraries(derivative-graphs PRIVATE dodiff::dodiff)
