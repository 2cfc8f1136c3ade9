// Models with large tensors, in each version of the format.

#include <algorithm>
#include <fstream>

#include <catch2/generators/catch_generators.hpp>

#include <dodiff/samediff.h>

#include "graph/io/ddg_header.h"
#include "graph/io/graph_file.h"
#include "graph/io/model_proto.h"
#include "graph/tensor/convert.h"
#include "graph/tensor/memory.h"
#include "tests/support/files.h"
#include "tests/support/matchers.h"
#include "tests/support/process.h"
#include "tests/support/scoped_limits.h"

using namespace dodiff;
using namespace dodiff::test;
namespace fs = std::filesystem;

namespace {

/// Value 0 is small, and value 1 leaves a gap before value 2.
Model modelOf(uint64_t seed, int64_t count = 300) {
  Model model;
  model.graph->addConstant(randomTensor(DType::f32, {}, seed));
  model.graph->addConstant(randomTensor(DType::u8, {1025}, seed, {0, 256}));
  model.graph->addVariable(makeStoredVariable(randomTensor(DType::f32, {count}, seed)));
  return model;
}

Model load(const fs::path& path, const LoadOptions& options = {}) { return loadModel(path, OpRegistry(), options); }

bool haveEqualTensors(const Model& a, const Model& b) {
  return std::ranges::all_of(ValueIds{0, 1, 2}, [&](ValueId id) {
    return identical(a.graph->handle(id).getArr(), b.graph->handle(id).getArr());
  });
}

/// A .ddg file with 1000 bytes of weights, and a constant of that size at each offset.
std::string ddgWithOffsets(const std::vector<uint64_t>& offsets) {
  proto::Model message;
  message.set_format_version(kFormatVersion);
  for (const uint64_t offset : offsets) {
    proto::Node& node = *message.mutable_graph()->add_nodes();
    node.set_op("constant");
    node.add_outputs(fmt::format("c{}", message.graph().nodes_size()));
    node.mutable_tensor()->set_type("u8[1000]");
    node.mutable_tensor()->set_offset(offset);
  }
  return withDdgHeader(message.SerializeAsString(), 1000) + std::string(1000, 'w');
}

/// A folder with files that release 0.1 has saved. The README beside the archive describes them.
struct Version1 : ScratchFolder {
  Version1() {
    REQUIRE(
        runProgram({"tar", "-xzf", sourceFolder() / "tests/graph/io/data/version1_weights.tar.gz"}, path()).status ==
        0);
  }

  static void checkWeights(const SameDiff& model, float shift) {
    Tensor expected = Tensor::uninitialized(DType::f32, {300});
    std::ranges::generate(expected.mutableValues<float>(), [&, i = 0.0F]() mutable { return shift + i++; });
    CHECK_THAT(model.getArrForVarName("w"), CloseTo(expected, {.absolute = 1e-4}));
    CHECK(identical(model.getArrForVarName("zeros"), Tensor::zeros(DType::f32, {6'000'000})));
  }
};

}  // namespace

TEST_CASE("a large model is one file, whose copy outlives the next save", "[io]") {
  const ScratchFolder folder;
  const std::string extension = GENERATE(".ddg", ".txtpb", ".json");
  const Model first = modelOf(1, 1 << 20);
  saveModel(first, folder / ("run" + extension));
  CHECK(folder.fileNames() == std::vector{"run" + extension});
  fs::copy_file(folder / ("run" + extension), folder / ("best" + extension));
  saveModel(modelOf(2), folder / ("run" + extension));
  CHECK(haveEqualTensors(load(folder / ("best" + extension)), first));
  CHECK(haveEqualTensors(load(folder / ("run" + extension)), modelOf(2)));
}

TEST_CASE("a .ddg file loads under any name", "[io]") {
  const ScratchFolder folder;
  saveModel(modelOf(1), folder / "m.ddg");
  const fs::path renamed = folder / GENERATE("m.ddg.bak", "best", "m.json", "m.onnx");
  fs::rename(folder / "m.ddg", renamed);
  CHECK(SameDiff::load(renamed).variables(VariableType::variable).size() == 1);
}

TEST_CASE("a model that is too large for a text form is pointed to .ddg", "[io]") {
  const ScratchFolder folder;
  const Model model;
  const Tensor shared = Tensor::zeros(DType::u8, {1 << 24});
  const auto [name, count] = GENERATE(std::pair("m.txtpb", 33), std::pair("m.json", 97));
  for (int i = 0; i < count; ++i) model.graph->addConstant(shared);
  CHECK_FAILS(saveModel(model, folder / name), "more than 2 GiB, which protobuf cannot read; save it as .ddg");
  CHECK(folder.fileNames().empty());
}

TEST_CASE("loaded weights are trained in place, without a second copy", "[io]") {
  const ScratchFolder folder;
  saveModel(modelOf(1), folder / "m.ddg");
  const Model loaded = load(folder / "m.ddg");
  StoredVariable& variable = *loaded.graph->value(2).variable;
  const std::byte* before = variable.value().bytes().data();
  CHECK(variable.beginWrite().data() == before);
}

TEST_CASE("mapped weights are aligned, shared with their file, and never written", "[io]") {
  const ScratchFolder folder;
  saveModel(modelOf(1), folder / "m.ddg");
  const Model mapped = load(folder / "m.ddg", {.memoryMap = true});
  CHECK(haveEqualTensors(mapped, modelOf(1)));
  CHECK(reinterpret_cast<uintptr_t>(mapped.graph->handle(2).getArr().bytes().data()) % kAlignment == 0);

  std::ranges::fill(mapped.graph->value(2).variable->beginWrite(), std::byte{0});
  CHECK(haveEqualTensors(load(folder / "m.ddg"), modelOf(1)));

  const DdgHeader header = DdgHeader::parse(readFile(folder / "m.ddg"));
  std::ofstream(folder / "m.ddg", std::ios::in | std::ios::binary).seekp(header.weightsOffset()) << "ab";
  CHECK(asText(mapped.graph->handle(1).getArr().bytes()).starts_with("ab"));
}

TEST_CASE("a mapped model can be saved over its own file", "[io]") {
  const ScratchFolder folder;
  saveModel(modelOf(1), folder / "m.ddg");
  const Model mapped = load(folder / "m.ddg", {.memoryMap = true});
  saveModel(mapped, folder / "m.ddg");
  CHECK(haveEqualTensors(load(folder / "m.ddg"), modelOf(1)));
  saveModel(modelOf(2), folder / "m.ddg");
  CHECK(haveEqualTensors(mapped, modelOf(1)));
}

TEST_CASE("a changed bit of a .ddg file is noticed, unless it is padding", "[io]") {
  const ScratchFolder folder;
  const Model model = modelOf(1);
  saveModel(model, folder / "m.ddg");
  const std::string whole = readFile(folder / "m.ddg");
  size_t unnoticed = 0;
  for (size_t i = 0; i < whole.size(); ++i) {
    std::string bytes = whole;
    bytes[i] ^= static_cast<char>(1 << (i % 8));
    std::ofstream(folder / "m.ddg", std::ios::in | std::ios::binary) << bytes;
    try {
      const Model loaded = load(folder / "m.ddg");
      CHECK(haveEqualTensors(loaded, model));
      ++unnoticed;
    } catch (const Error& error) {
      CHECK_THAT(error.what(),
                 Catch::Matchers::ContainsSubstring("damaged") || Catch::Matchers::ContainsSubstring("version"));
    }
  }
  CHECK(unnoticed < 2 * kAlignment);
}

TEST_CASE("a .ddg file of the wrong length is refused, also for mapping", "[io]") {
  const ScratchFolder folder;
  const LoadOptions options{.memoryMap = GENERATE(false, true)};
  saveModel(modelOf(1), folder / "m.ddg");
  const std::string whole = readFile(folder / "m.ddg");
  CHECK_FAILS(load(folder.write("m.ddg", whole.substr(0, whole.size() - 1)), options), "the file is cut off: it has");
  CHECK_FAILS(load(folder.write("m.ddg", whole + '\n'), options), "the file is damaged: it has");
}

TEST_CASE("a .ddg file tells its version to a reader of any version", "[io]") {
  const ScratchFolder folder;
  saveModel(modelOf(1), folder / "m.ddg");
  std::string bytes = readFile(folder / "m.ddg");
  proto::Header header;
  REQUIRE(header.ParseFromString(bytes));
  CHECK(header.format_version() == kFormatVersion);
  bytes[1] = 7;
  CHECK_FAILS(load(folder.write("m.ddg", bytes)), "the file has format version 7");
}

TEST_CASE("tensors stay inside the weights, and overlap only up to a limit", "[io]") {
  const ScratchFolder folder;
  CHECK_FAILS(load(folder.write("m.ddg", ddgWithOffsets({1}))), "past the end");
  CHECK_FAILS(load(folder.write("m.ddg", ddgWithOffsets({UINT64_MAX - 8}))), "past the end");
  folder.write("m.ddg", ddgWithOffsets({0, 0, 0}));
  CHECK_THAT(load(folder / "m.ddg").graph->handle(2).getArr(), equalTo(Tensor::full(DType::u8, {1000}, 'w')));
  const ScopedLimits limits({.unpackedBytes = 1000});
  CHECK_FAILS(load(folder / "m.ddg"), "the tensors that overlap would take");
}

TEST_CASE("weights that are larger than the memory are refused before they are read", "[io]") {
  constexpr uint64_t kHuge = uint64_t{1} << 43;
  const ScratchFolder folder;
  const std::string start = withDdgHeader("", kHuge);
  fs::resize_file(folder.write("m.ddg", start), start.size() + kHuge);
  CHECK_FAILS(load(folder / "m.ddg"), "map them with LoadOptions::memoryMap");
}

TEST_CASE_METHOD(Version1, "models of format 1 open with their weights files", "[io]") {
  const std::string name = GENERATE("run.ddg", "model.txtpb", "model.json");
  const SameDiff model = SameDiff::load(path() / name);
  checkWeights(SameDiff::load(path() / name, {.memoryMap = true}), -0.5);
  for (const std::string& file : fileNames()) fs::resize_file(path() / file, 0);
  checkWeights(model, -0.5);
}

TEST_CASE_METHOD(Version1, "a checkpoint of format 1 goes on, and its copy outlives a save in format 2", "[io]") {
  fs::copy_file(path() / "run.ddg", path() / "best.ddg");
  SameDiff model = SameDiff::load(path() / "run.ddg");
  model.saveCheckpoint(path() / "run.ddg");
  checkWeights(SameDiff::load(path() / "best.ddg"), -0.5);

  // Adam's step for a constant gradient is the learning rate only if its moments and its count have been kept.
  model = SameDiff::load(path() / "run.ddg");
  model.fitBatch({});
  CHECK(model.getTrainingProgress().steps == 2);
  checkWeights(model, -1);
}

TEST_CASE_METHOD(Version1, "a weights file that is cut off, missing or elsewhere is named", "[io]") {
  const std::string weights = fileNames().at(1);
  fs::resize_file(path() / weights, fs::file_size(path() / weights) - 1);
  CHECK_FAILS(load(path() / "model.json"),
              weights + R"(": node "zeros": 24000000 bytes at offset 1216 are past the end)");
  fs::remove(path() / weights);
  CHECK_FAILS(load(path() / "model.json"), weights + "\", which belongs in the same folder: cannot read the file");
  CHECK_FAILS(load(write("a.txtpb", "format_version: 1 weights_file: '../w' graph {}")),
              "must be in the model's folder");
}
