// .pb and .safetensors. ONNX's own .pb files are read by the test of its suite.

#include <onnx/onnx_pb.h>

#include <dodiff/array_io.h>

#include "graph/io/files.h"
#include "graph/io/onnx_tensor.h"
#include "tests/support/files.h"
#include "tests/support/matchers.h"

using namespace dodiff;
using namespace dodiff::test;

namespace {

TensorMap arraysOfEveryType() {
  TensorMap arrays = {{"scalar \"é\"", f32({}, {2})}, {"empty", Tensor::zeros(DType::i64, {2, 0})}};
  for (uint8_t i = 0; i <= static_cast<uint8_t>(DType::f64); ++i) {
    arrays[std::string(toString(DType{i}))] = randomTensor(DType{i}, {3, 1}, i, {0, 100});
  }
  return arrays;
}

std::string safetensors(const std::string& header, const Tensor& data) {
  return std::string(asText(Tensor::scalar<uint64_t>(header.size()).bytes())) + header +
         std::string(asText(data.bytes()));
}

}  // namespace

TEST_CASE("arrays of every type come back from .pb and .safetensors", "[arrays]") {
  const ScratchFolder folder;
  const TensorMap arrays = arraysOfEveryType();
  saveArrays(arrays, folder / "all.safetensors");
  const TensorMap loaded = loadArrays(folder / "all.safetensors");
  REQUIRE(loaded.size() == arrays.size());
  for (const auto& [name, array] : arrays) {
    CHECK_THAT(loaded.at(name), equalTo(array));
    saveArray(array, folder / "one.pb");
    CHECK_THAT(loadArray(folder / "one.pb"), equalTo(array));
  }
}

TEST_CASE("safetensors may have metadata and unaligned arrays", "[arrays]") {
  const ScratchFolder folder;
  const std::string header =
      R"({"__metadata__":{"format":"pt"},"a":{"dtype":"F32","shape":[2],"data_offsets":[4,12]}} )";
  const TensorMap loaded = loadArrays(folder.write("a.safetensors", safetensors(header, f32({1, 2, 3}))));
  CHECK(loaded.size() == 1);
  CHECK_THAT(loaded.at("a"), equalTo(f32({2, 3})));
}

TEST_CASE("damaged .pb and .safetensors files are refused", "[arrays]") {
  const ScratchFolder folder;
  const auto load = [&](const std::string& header) {
    return loadArrays(folder.write("bad.safetensors", safetensors(header, f32({1, 2}))));
  };
  CHECK_FAILS(load(R"({"a":{"dtype":"F32","shape":[3],"data_offsets":[0,12]}})"), "array \"a\": the file is cut off");
  CHECK_FAILS(load(R"({"a":{"dtype":"F32","shape":[3],"data_offsets":[0,8]}})"), "takes 12 bytes");
  CHECK_FAILS(load(R"({"a":{"dtype":"F32","shape":[-2],"data_offsets":[0,8]}})"), "negative");
  CHECK_FAILS(load(R"({"a":{"dtype":"F8_E4M3","shape":[8],"data_offsets":[0,8]}})"), "F8_E4M3");
  CHECK_FAILS(load(R"({"a":{"dtype":"F32"}})"), "header is damaged");
  CHECK_FAILS(load(R"({"a":{"dtype":"F32","shape":[2.5],"data_offsets":[0,8]}})"), "not a list of integers");
  CHECK_FAILS(load(R"({"a":{"dtype":"F32","shape":[2],"data_offsets":[0,1e300]}})"), "not a list of integers");
  CHECK_FAILS(load(R"({"a":{"dtype":"F32","shape":[2],"data_offsets":[-8,0]}})"), "lacks bytes -8 to 0");
  CHECK_FAILS(load(R"({"a":{"dtype":"F32","shape":[2],"data_offsets":[8]}})"), "gives 1 offsets");
  const std::string flags = R"({"dtype":"BOOL","shape":[8],"data_offsets":[0,8]})";
  CHECK_FAILS(load(R"({"a":)" + flags + R"(,"b":)" + flags + "}"), "its arrays overlap");
  CHECK_FAILS(load("[1]"), "header is damaged");
  CHECK_FAILS(loadArrays(folder.write("text.safetensors", "not a header")), "not in safetensors");
  CHECK_FAILS(loadArray(folder.write("text.pb", "not a tensor")), "not an ONNX tensor");
}

TEST_CASE("a sparse scalar with countless empty indices is refused before they are listed", "[arrays]") {
  onnx::SparseTensorProto sparse;
  writeTensor(f32({1}), *sparse.mutable_values());
  writeTensor(Tensor::zeros(DType::i64, {int64_t{1} << 36, 0}), *sparse.mutable_indices());
  CHECK_FAILS(OnnxTensorReader("a.onnx").read(sparse), "it has 1 values but 68719476736 indices");
}
