# The cross build for aarch64. It supplies the packages that CMake cannot find as they are, and then adds dodiff with
# its own CMakeLists.txt, as a native build would.
cmake_minimum_required(VERSION 3.25)
project(dodiff_on_arm LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(tools ${DODIFF_ARM_ENV}/tools)

find_package(protobuf CONFIG REQUIRED)
set_target_properties(protobuf::protoc PROPERTIES IMPORTED_LOCATION_RELEASE ${tools}/bin/protoc)

include(onnx.cmake)

# dodiff needs only the headers of FlatBuffers.
add_library(flatbuffers::flatbuffers INTERFACE IMPORTED)
target_include_directories(flatbuffers::flatbuffers INTERFACE ${tools}/include)
add_executable(flatbuffers::flatc IMPORTED)
set_target_properties(flatbuffers::flatc PROPERTIES IMPORTED_LOCATION ${tools}/bin/flatc)

# The programs that load ONNX Runtime are compiled, but not linked.
add_library(onnxruntime::onnxruntime INTERFACE IMPORTED)
target_include_directories(onnxruntime::onnxruntime INTERFACE ${DODIFF_ARM_ENV}/sources/include/onnxruntime)

foreach(package flatbuffers onnx onnxruntime)
  file(TOUCH ${CMAKE_FIND_PACKAGE_REDIRECTS_DIR}/${package}-config.cmake)
endforeach()

set(DODIFF_BUILD_TESTS ON)
set(DODIFF_MPI OFF)
set(DODIFF_WERROR ON)
add_subdirectory(../.. dodiff EXCLUDE_FROM_ALL)
add_custom_target(programs ALL DEPENDS dodiff-tests)

# All other sources are only compiled. The example for Ceres needs headers that the environment lacks.
set(patterns docs/examples runtime/mpi tests/host tests/package tools/bench tools/bench/peers tools/package)
list(TRANSFORM patterns REPLACE .+ ${dodiff_SOURCE_DIR}/\\0/*.cpp)
file(GLOB other_sources CONFIGURE_DEPENDS ${patterns})
list(FILTER other_sources EXCLUDE REGEX _with_ceres)
add_library(other_sources OBJECT ${other_sources} ../fuzz/main.cpp)
target_include_directories(other_sources SYSTEM PRIVATE ${DODIFF_ARM_ENV}/sources/include)
target_link_libraries(other_sources PRIVATE dodiff_objects onnxruntime::onnxruntime)
target_compile_options(other_sources PRIVATE -O0)
target_precompile_headers(other_sources PRIVATE <dodiff/dodiff.h> <fmt/format.h>)

# The label tells these from the tests that tests/CMakeLists.txt adds.
enable_testing()
function(add_emulated_test name cpu)
  add_test(NAME ${name} COMMAND dodiff-tests ${ARGN})
  set_tests_properties(${name} PROPERTIES
    LABELS emulated ENVIRONMENT "QEMU_CPU=${cpu};DODIFF_GRAPHS=0 20;DODIFF_LAYERS=0 30")
endfunction()

# Emulation is slow, so only the code that differs between processors is tested. Neoverse N1 has NEON and no SVE.
add_emulated_test(cases neoverse-n1 "ops give their known values*,ops give the same in every*,*when they are optimized")
add_emulated_test(kernels neoverse-n1 [cpu],[attention],[epilogue],[factorizations])
add_emulated_test(quantized neoverse-n1 [quantized])
add_emulated_test(loops neoverse-n1 [fused],[norms],[scan],[halves])
add_emulated_test(runtime neoverse-n1 [threads],[kernel-table],[onednn],[machine],[tensor],[c-api])
add_emulated_test(random neoverse-n1 [random-graphs],[random-layers])
# Only the interpreter has code for SVE. Highway has one target for 256 bits, and one for any width.
add_emulated_test(loops-SVE-256 neoverse-v1 [fused]~[accuracy])
add_emulated_test(loops-SVE2-512 max,sve512=on,pauth=off [fused]~[accuracy])
