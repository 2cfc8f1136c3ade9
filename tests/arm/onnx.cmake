# Builds ONNX::onnx from the C++ sources that come with ONNX's Python package.
file(GLOB onnx_root ${DODIFF_ARM_ENV}/sources/lib/python3.*/site-packages/onnx)
list(GET onnx_root 0 onnx_root)
cmake_path(GET onnx_root PARENT_PATH python_packages)
set(DODIFF_ONNX_SUITE ${onnx_root}/backend/test/data CACHE PATH "")

# The package's schemas ask for protobuf's lite runtime, which has no reflection. libonnx is built for the full one.
set(generated ${PROJECT_BINARY_DIR}/onnx)
set(schemas)
foreach(name onnx-ml onnx-data onnx-operators-ml)
  file(READ ${onnx_root}/${name}.proto schema)
  string(REPLACE "option optimize_for = LITE_RUNTIME;" "" schema "${schema}")
  file(CONFIGURE OUTPUT ${generated}/onnx/${name}.proto CONTENT "@schema@" @ONLY)
  list(APPEND schemas ${generated}/onnx/${name}.proto)
endforeach()

file(GLOB_RECURSE onnx_sources ${onnx_root}/*.cc)
list(FILTER onnx_sources EXCLUDE REGEX "cpp2py_export|/onnx/test/cpp/")
add_library(onnx STATIC ${onnx_sources} ${schemas})
add_library(ONNX::onnx ALIAS onnx)
protobuf_generate(TARGET onnx IMPORT_DIRS ${generated} PROTOC_OUT_DIR ${generated})
target_include_directories(onnx SYSTEM PUBLIC ${python_packages} ${generated})
target_compile_definitions(onnx PUBLIC ONNX_NAMESPACE=onnx ONNX_ML=1)
target_link_libraries(onnx PUBLIC protobuf::libprotobuf)
# Optimizing it would take longer than all its calls do.
target_compile_options(onnx PRIVATE -O0 -w)
target_precompile_headers(onnx PRIVATE <onnx/defs/schema.h> <onnx/defs/function.h>)
set_target_properties(onnx PROPERTIES POSITION_INDEPENDENT_CODE ON)
