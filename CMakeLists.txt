cmake_minimum_required(VERSION 3.25)
project(dodiff VERSION 0.1.0 DESCRIPTION "A static-graph compiler and executor for CPUs" LANGUAGES CXX)

option(DODIFF_BUILD_TESTS "Build the tests, examples and benchmarks" ${PROJECT_IS_TOP_LEVEL})
option(DODIFF_INSTALL "Add the rules to install and pack dodiff" ${PROJECT_IS_TOP_LEVEL})
option(DODIFF_MPI "Build the component dodiff::mpi, if MPI is installed" ON)
option(DODIFF_UNITY_BUILD "Compile related files of the library together" ON)
option(DODIFF_WERROR "Treat warnings in the library and tools as errors" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

find_package(OpenMP REQUIRED)
find_package(absl CONFIG REQUIRED)
find_package(dlpack CONFIG REQUIRED)
find_package(dnnl CONFIG REQUIRED)
find_package(flatbuffers CONFIG REQUIRED)
find_package(fmt CONFIG REQUIRED)
find_package(hwy CONFIG REQUIRED)
find_package(libzip CONFIG REQUIRED)
find_package(protobuf CONFIG REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)
find_package(ONNX CONFIG REQUIRED)
find_package(utf8_range CONFIG REQUIRED)
# Xbyak generates code for x86-64. Other processors run the loop interpreter.
string(REGEX MATCH "x86_64|amd64" x86 ${CMAKE_SYSTEM_PROCESSOR})
if(x86)
  find_package(xbyak CONFIG REQUIRED)
endif()
find_path(DODIFF_XXHASH_INCLUDE_DIR xxhash.h REQUIRED)
# Only its LAPACK gets linked: ops/linalg/dense/fortran_blas.cpp stands in for the rest.
find_library(DODIFF_LAPACK libopenblas.a REQUIRED)
find_path(DODIFF_LAPACK_INCLUDE_DIR lapack.h PATH_SUFFIXES openblas REQUIRED)

# Signed integers wrap, as the integer ops promise. Hot loops are generated or live in oneDNN, so -O2 loses nothing.
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -fwrapv $<$<OR:$<CONFIG:Release>,$<CONFIG:>>:-O2>)
# GCC would otherwise spend a twentieth of its time collecting garbage.
add_compile_options($<$<CXX_COMPILER_ID:GNU>:--param=ggc-min-heapsize=524288>)
# Plain x86-64 has no FMA, so scalar code rounds each product there. Elsewhere the compiler would fuse some of them.
if(NOT x86)
  add_compile_options(-ffp-contract=off)
endif()
if(DODIFF_WERROR)
  add_compile_options(-Werror)
endif()

set(layers graph ops passes runtime)
list(TRANSFORM layers PREPEND ${PROJECT_SOURCE_DIR}/)
list(TRANSFORM layers APPEND /include OUTPUT_VARIABLE public_include_dirs)
list(TRANSFORM layers APPEND /*.cpp OUTPUT_VARIABLE source_patterns)
file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${source_patterns})
list(FILTER sources EXCLUDE REGEX "/runtime/mpi/")
if(NOT x86)
  list(FILTER sources EXCLUDE REGEX "/runtime/jit/x86/")
endif()

add_custom_command(OUTPUT proto/samediff_graph_generated.h DEPENDS proto/samediff_graph.fbs
  COMMAND flatbuffers::flatc --cpp -o proto ${PROJECT_SOURCE_DIR}/proto/samediff_graph.fbs)
add_library(dodiff_proto STATIC proto/dodiff_model.proto proto/tensorflow_graph.proto proto/samediff_graph_generated.h)
protobuf_generate(TARGET dodiff_proto IMPORT_DIRS ${PROJECT_SOURCE_DIR})
target_include_directories(dodiff_proto SYSTEM PUBLIC ${PROJECT_BINARY_DIR})
target_link_libraries(dodiff_proto PUBLIC flatbuffers::flatbuffers protobuf::libprotobuf)

# The tests link these objects directly, to reach what the shared library hides.
add_library(dodiff_objects OBJECT ${sources})
target_include_directories(dodiff_objects PUBLIC ${PROJECT_SOURCE_DIR} ${public_include_dirs})
target_link_libraries(dodiff_objects PUBLIC
  dodiff_proto absl::cleanup absl::flat_hash_map absl::function_ref absl::inlined_vector absl::status absl::strings
  dlpack::dlpack DNNL::dnnl fmt::fmt hwy::hwy libzip::zip nlohmann_json::nlohmann_json ONNX::onnx OpenMP::OpenMP_CXX
  utf8_range::utf8_validity $<$<BOOL:${x86}>:xbyak::xbyak> ${DODIFF_LAPACK})
# With -Bsymbolic-functions below, the library calls its exported functions directly, as it does the hidden ones.
target_compile_options(dodiff_objects PRIVATE -fno-semantic-interposition)
# Headers that nearly every file reads. None is the project's own, so they are compiled once.
# <chrono> must stay out: it would add half a second to each file.
set(common_headers algorithm array cmath deque filesystem functional map memory mutex numeric optional ranges set span
  string unordered_map unordered_set variant vector fmt/format.h fmt/ranges.h)
list(TRANSFORM common_headers REPLACE .+ <\\0>)
target_precompile_headers(dodiff_objects PRIVATE ${common_headers} <absl/container/flat_hash_map.h>
  <absl/container/inlined_vector.h> <absl/functional/function_ref.h>)
set_source_files_properties(ops/linalg/dense/lapack.cpp PROPERTIES COMPILE_OPTIONS -isystem${DODIFF_LAPACK_INCLUDE_DIR})
set_source_files_properties(graph/io/checksum.cpp PROPERTIES COMPILE_OPTIONS -isystem${DODIFF_XXHASH_INCLUDE_DIR})
set_source_files_properties(runtime/c_api/call.cpp PROPERTIES COMPILE_DEFINITIONS DODIFF_VERSION="${PROJECT_VERSION}")
if(DODIFF_UNITY_BUILD)
  include(tools/unity_build.cmake)
endif()

add_library(dodiff SHARED)
add_library(dodiff::dodiff ALIAS dodiff)
target_link_libraries(dodiff PRIVATE dodiff_objects)
target_include_directories(dodiff INTERFACE "$<BUILD_INTERFACE:${public_include_dirs}>")
target_compile_features(dodiff PUBLIC cxx_std_20)
set(exports ${PROJECT_SOURCE_DIR}/runtime/exports.map)
# The library is never unloaded, since its threads outlive all calls.
target_link_options(dodiff PRIVATE
  LINKER:--version-script=${exports} LINKER:--as-needed LINKER:-Bsymbolic-functions LINKER:-z,nodelete)
set_target_properties(dodiff PROPERTIES
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR} LINK_DEPENDS ${exports})

# A library of its own, so that only programs that train over MPI need MPI.
if(DODIFF_MPI)
  set(MPI_CXX_SKIP_MPICXX ON)
  find_package(MPI COMPONENTS CXX)
endif()
if(DODIFF_MPI AND MPI_FOUND)
  add_library(dodiff_mpi SHARED runtime/mpi/world.cpp)
  add_library(dodiff::mpi ALIAS dodiff_mpi)
  target_link_libraries(dodiff_mpi PUBLIC dodiff PRIVATE MPI::MPI_CXX)
  target_link_options(dodiff_mpi PRIVATE LINKER:--version-script=${exports})
  set_target_properties(dodiff_mpi PROPERTIES
    EXPORT_NAME mpi VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
endif()

if(DODIFF_INSTALL OR DODIFF_BUILD_TESTS)
  add_subdirectory(tools)
else()
  add_subdirectory(tools EXCLUDE_FROM_ALL)
endif()
if(DODIFF_INSTALL)
  include(tools/package/install.cmake)
endif()
if(DODIFF_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
