find_package(Catch2 3 CONFIG REQUIRED)

file(GLOB_RECURSE test_sources CONFIGURE_DEPENDS *.cpp)
list(FILTER test_sources EXCLUDE REGEX "/tests/(package/|host/|fuzz/main)")
add_executable(dodiff-tests ${test_sources})
target_link_libraries(dodiff-tests PRIVATE dodiff_objects Catch2::Catch2WithMain)
add_dependencies(dodiff-tests dodiff_tools)
# The time goes into compiling the tests, not into running them.
target_compile_options(dodiff-tests PRIVATE -O0 -Wno-error)
target_precompile_headers(dodiff-tests PRIVATE ${common_headers} <absl/container/flat_hash_map.h>
  <catch2/catch_test_macros.hpp> <catch2/generators/catch_generators.hpp> <catch2/matchers/catch_matchers_string.hpp>)
# ONNX's Python package holds its backend test suite.
get_target_property(onnx_headers ONNX::onnx INTERFACE_INCLUDE_DIRECTORIES)
file(GLOB python_packages ${onnx_headers}/../lib/python3*/site-packages)
find_path(DODIFF_ONNX_SUITE node/test_abs/model.onnx PATHS ${python_packages} PATH_SUFFIXES onnx/backend/test/data REQUIRED)
set_source_files_properties(ops/formats/onnx/suite.cpp PROPERTIES COMPILE_DEFINITIONS "DODIFF_ONNX_SUITE=\"${DODIFF_ONNX_SUITE}\"")
set_source_files_properties(support/files.cpp PROPERTIES COMPILE_DEFINITIONS
  "DODIFF_SOURCE_DIR=\"${PROJECT_SOURCE_DIR}\";DODIFF_BINARY_DIR=\"${PROJECT_BINARY_DIR}\"")
include(manual.cmake)
set_source_files_properties(manual_test.cpp PROPERTIES COMPILE_OPTIONS -isystem${CMAKE_CURRENT_BINARY_DIR}/manual)
# In parts, which CTest runs side by side.
add_test(NAME cases COMMAND dodiff-tests [cases])
add_test(NAME unit COMMAND dodiff-tests ~[cases]~[.])
# The quantized kernels have a form for each of these.
foreach(isa AVX2 AVX2_VNNI AVX512_CORE)
  add_test(NAME quantized-${isa} COMMAND dodiff-tests [quantized])
  set_tests_properties(quantized-${isa} PROPERTIES ENVIRONMENT ONEDNN_MAX_CPU_ISA=${isa})
endforeach()
add_test(NAME factorizations-AVX2 COMMAND dodiff-tests [factorizations])
set_tests_properties(factorizations-AVX2 PROPERTIES ENVIRONMENT ONEDNN_MAX_CPU_ISA=AVX2)

if(CMAKE_CXX_FLAGS MATCHES fuzzer-no-link)
  add_executable(dodiff-fuzz fuzz/main.cpp fuzz/mutator.cpp fuzz/readers.cpp support/files.cpp)
  target_link_libraries(dodiff-fuzz PRIVATE dodiff_objects -fsanitize=fuzzer)
endif()

# ThreadSanitizer needs only the tests that use threads.
if(CMAKE_CXX_FLAGS MATCHES fsanitize=thread)
  add_executable(dodiff-thread-tests graph/threads/parallel_test.cpp runtime/exec/threads_test.cpp runtime/network.cpp
    support/tensors.cpp)
  target_link_libraries(dodiff-thread-tests PRIVATE dodiff_objects Catch2::Catch2WithMain)
  target_precompile_headers(dodiff-thread-tests PRIVATE ${common_headers})
endif()

# A program that loads the shared library as a user's does, beside ONNX Runtime.
find_package(onnxruntime CONFIG REQUIRED)
add_executable(dodiff-host-tests host/c_promise_test.cpp host/host_test.cpp support/files.cpp)
target_include_directories(dodiff-host-tests PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(dodiff-host-tests PRIVATE
  dodiff::dodiff Catch2::Catch2WithMain onnxruntime::onnxruntime OpenMP::OpenMP_CXX)
target_compile_options(dodiff-host-tests PRIVATE -O0 -Wno-error)
add_test(NAME host COMMAND dodiff-host-tests)

file(GLOB examples CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/docs/examples/*.cpp)
# Ceres is no dependency of dodiff. Its example is built only on request: docs/examples/README.md says how.
if(Ceres_ROOT)
  enable_language(C)  # For the packages that it looks for.
  find_package(Ceres CONFIG REQUIRED)
else()
  list(FILTER examples EXCLUDE REGEX _with_ceres)
endif()
foreach(source IN LISTS examples)
  cmake_path(GET source STEM example)
  add_executable(${example} ${source})
  target_link_libraries(${example} PRIVATE dodiff::dodiff)
  if(example MATCHES _with_ceres)
    target_link_libraries(${example} PRIVATE Ceres::ceres)
  endif()
  add_test(NAME example-${example} COMMAND ${example} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}/docs/examples)
  # One that needs data from elsewhere only prints its usage.
  set_tests_properties(example-${example} PROPERTIES SKIP_RETURN_CODE 2)
endforeach()

if(NOT DODIFF_INSTALL OR CMAKE_CXX_FLAGS MATCHES fsanitize)
  return()
endif()

set(prefix ${CMAKE_CURRENT_BINARY_DIR}/prefix)
add_test(NAME unpack COMMAND ${CMAKE_COMMAND} -DBUILD=${PROJECT_BINARY_DIR} -DPREFIX=${prefix}
  -DCMAKE_CPACK_COMMAND=${CMAKE_CPACK_COMMAND} -P ${CMAKE_CURRENT_SOURCE_DIR}/package/unpack.cmake)
add_test(NAME remove-unpacked COMMAND ${CMAKE_COMMAND} -E rm -rf ${prefix} ${prefix}-mpi)
set_tests_properties(unpack PROPERTIES FIXTURES_SETUP unpacked)
set_tests_properties(remove-unpacked PROPERTIES FIXTURES_CLEANUP unpacked)

if(TARGET dodiff_backports)
  add_test(NAME package-tree COMMAND ${DODIFF_PYTHON} -B ${CMAKE_CURRENT_SOURCE_DIR}/package/tree_test.py)
  set_tests_properties(package-tree PROPERTIES
    FIXTURES_REQUIRED unpacked ENVIRONMENT "PREFIX=${prefix};ENVIRONMENT=${environment}")
endif()

# The installed library takes the place of the built one, loaded before ONNX Runtime and after it.
function(add_host_test name)
  list(JOIN ARGN : libraries)
  add_test(NAME ${name} COMMAND ${CMAKE_COMMAND} -E env LD_PRELOAD=${libraries} $<TARGET_FILE:dodiff-host-tests>)
  set_tests_properties(${name} PROPERTIES FIXTURES_REQUIRED unpacked FAIL_REGULAR_EXPRESSION "cannot be preloaded")
endfunction()
add_host_test(package-loaded-first ${prefix}/lib/libdodiff.so)
add_host_test(package-loaded-last $<TARGET_FILE:onnxruntime::onnxruntime> ${prefix}/lib/libdodiff.so)

# An outside project builds against the unpacked tarball with each of the system's own compilers.
set(build_outside ${CMAKE_CTEST_COMMAND} --build-and-test ${CMAKE_CURRENT_SOURCE_DIR}/package)
file(GLOB system_compilers CONFIGURE_DEPENDS /usr/bin/g++ /usr/bin/clang++)
foreach(compiler IN LISTS system_compilers)
  cmake_path(GET compiler FILENAME name)
  add_test(NAME package-${name} COMMAND ${build_outside} package-${name} --build-generator ${CMAKE_GENERATOR}
    --build-options -DCMAKE_CXX_COMPILER=${compiler} --test-command outside)
  set_tests_properties(package-${name} PROPERTIES FIXTURES_REQUIRED unpacked ENVIRONMENT CMAKE_PREFIX_PATH=${prefix})
endforeach()

# It builds the library again, from the last commit, and so runs only on request: ./dev test -C slow -R fetch-content
add_test(NAME fetch-content CONFIGURATIONS slow COMMAND ${build_outside} fetched --build-generator ${CMAKE_GENERATOR}
  --build-options -DDODIFF_URL=file://${PROJECT_SOURCE_DIR} --test-command outside)
