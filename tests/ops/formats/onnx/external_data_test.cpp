#include <fstream>
#include <sstream>

#include "graph/io/files.h"
#include "tests/ops/formats/onnx/text_model.h"
#include "tests/support/files.h"
#include "tests/support/matchers.h"
#include "tests/support/scoped_limits.h"
#include "tests/support/scoped_resource_limit.h"

using namespace dodiff;
using namespace dodiff::test;
namespace fs = std::filesystem;

namespace {

const Tensor kWeights = f32({1, 2, 3});

std::string weightBytes() { return std::string(asText(kWeights.bytes())); }

/// A model whose only output is the initializer "w", with these entries for its external data.
std::string modelWith(const std::map<std::string, std::string>& entries) {
  onnx::ModelProto model = onnxModel("() => (float[3] w) <float[3] w = {0, 0, 0}> {}");
  onnx::TensorProto& tensor = *model.mutable_graph()->mutable_initializer(0);
  tensor.clear_float_data();
  tensor.set_data_location(onnx::TensorProto::EXTERNAL);
  for (const auto& [key, value] : entries) {
    onnx::StringStringEntryProto& entry = *tensor.add_external_data();
    entry.set_key(key);
    entry.set_value(value);
  }
  return model.SerializeAsString();
}

Tensor weightsOf(const fs::path& model, const LoadOptions& options = {}) {
  return SameDiff::load(model, options).getVariable("w").getArr();
}

}  // namespace

TEST_CASE("external data is read at any offset, also beyond 2 GiB", "[onnx]") {
  const ScratchFolder folder;
  for (const int64_t offset : {int64_t{0}, int64_t{3}, int64_t{5} << 30}) {
    std::ofstream(folder / "w.data", std::ios::binary).seekp(offset) << weightBytes();
    const std::string model = modelWith({{"location", "w.data"}, {"offset", std::to_string(offset)}});
    CHECK_THAT(weightsOf(folder.write("model.onnx", model)), equalTo(kWeights));
  }
}

TEST_CASE("a model does not depend on its external data once it is loaded", "[onnx]") {
  const ScratchFolder folder;
  folder.write("w.data", weightBytes());
  const Tensor weights = weightsOf(folder.write("model.onnx", modelWith({{"location", "w.data"}})));
  folder.write("w.data", "");
  CHECK_THAT(weights, equalTo(kWeights));
}

TEST_CASE("a model may have more files of external data than a process can keep open", "[onnx]") {
  constexpr int kFiles = 200;
  const ScratchFolder folder;
  onnx::ModelProto model;
  REQUIRE(model.ParseFromString(modelWith({{"location", folder.write("w", weightBytes()).filename()}})));
  for (int i = 0; i < kFiles; ++i) {
    onnx::TensorProto& other = *model.mutable_graph()->add_initializer() = model.graph().initializer(0);
    other.set_name(folder.write(std::to_string(i), weightBytes()).filename().string());
    other.mutable_external_data(0)->set_value(other.name());
    model.mutable_graph()->add_output()->set_name(other.name());
  }
  const ScopedResourceLimit limit(RLIMIT_NOFILE, kFiles / 2);
  CHECK_THAT(weightsOf(folder.write("model.onnx", model.SerializeAsString())), equalTo(kWeights));
}

TEST_CASE("external data can be mapped, and a change to the variable leaves the file alone", "[onnx]") {
  const ScratchFolder folder;
  const fs::path data = folder.write("w.data", weightBytes());
  Tensor weights = weightsOf(folder.write("model.onnx", modelWith({{"location", "w.data"}})), {.memoryMap = true});
  std::stringstream mappings;
  mappings << std::ifstream("/proc/self/maps").rdbuf();
  CHECK_THAT(mappings.str(), Catch::Matchers::ContainsSubstring(realPath(data).string()));
  weights.mutableValues<float>()[0] = 9;
  CHECK(readFile(data) == weightBytes());
}

TEST_CASE("external data is found through the links of a Hugging Face cache", "[onnx]") {
  const ScratchFolder folder;
  fs::create_directories(folder / "blobs");
  fs::create_directories(folder / "snapshots/main");
  folder.write("blobs/aa", modelWith({{"location", "model.onnx_data"}, {"length", "12"}}));
  folder.write("blobs/bb", weightBytes());
  fs::create_symlink("../../blobs/aa", folder / "snapshots/main/model.onnx");
  fs::create_symlink("../../blobs/bb", folder / "snapshots/main/model.onnx_data");
  CHECK_THAT(weightsOf(folder / "snapshots/main/model.onnx"), equalTo(kWeights));
}

TEST_CASE("external data outside the model's folder or its file is refused", "[onnx]") {
  const ScratchFolder folder;
  fs::create_directory(folder / "model");
  const fs::path outside = folder.write("outside.data", weightBytes());
  folder.write("model/w.data", weightBytes());
  fs::create_symlink(outside, folder / "model/link.data");
  const auto load = [&](const std::map<std::string, std::string>& entries) {
    return weightsOf(folder.write("model/model.onnx", modelWith(entries)));
  };
  for (const std::string location : {"../outside.data", "a/../../outside.data", outside.c_str(), "link.data", ""}) {
    CHECK_FAILS(load({{"location", location}}), "outside the model's folder");
  }
  CHECK_FAILS(load({{"location", "missing.data"}}), "it belongs beside the model");
  CHECK_FAILS(load({{"location", "w.data"}, {"offset", "4"}}), "past the end");
  CHECK_FAILS(load({{"location", "w.data"}, {"offset", "18446744073709551615"}}), "past the end");
  CHECK_FAILS(load({{"location", "w.data"}, {"offset", "-4"}}), "not a count");
  CHECK_FAILS(load({{"location", "w.data"}, {"length", "8"}}), "takes 12 bytes");
}

TEST_CASE("external tensors may overlap up to a limit, however they spell the file's name", "[onnx]") {
  const ScratchFolder folder;
  folder.write("w.data", weightBytes());
  onnx::ModelProto model;
  REQUIRE(model.ParseFromString(modelWith({{"location", "w.data"}})));
  for (const std::string location : {"./w.data", "././w.data"}) {
    onnx::TensorProto& twin = *model.mutable_graph()->add_initializer() = model.graph().initializer(0);
    twin.set_name(location);
    twin.mutable_external_data(0)->set_value(location);
    model.mutable_graph()->add_output()->set_name(location);
  }
  const fs::path file = folder.write("model.onnx", model.SerializeAsString());
  const ScopedLimits enough({.unpackedBytes = 24});
  CHECK_THAT(weightsOf(file), equalTo(kWeights));
  const ScopedLimits tooLittle({.unpackedBytes = 23});
  CHECK_FAILS(weightsOf(file), "the tensors that overlap would take 24 bytes");
}
