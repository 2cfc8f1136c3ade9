// Exports that are too large for one file. A low limit stands in for protobuf's 2 GiB.

#include <csignal>

#include <catch2/generators/catch_generators.hpp>

#include <dodiff/shape.h>

#include "ops/formats/onnx/export/exporter.h"
#include "ops/formats/onnx/export/model_file.h"
#include "tests/ops/formats/onnx/exported.h"
#include "tests/support/files.h"
#include "tests/support/matchers.h"
#include "tests/support/scoped_resource_limit.h"

using namespace dodiff;
using namespace dodiff::test;
namespace fs = std::filesystem;

namespace {

Tensor weightsOf(uint64_t seed) { return randomTensor(DType::f32, {999}, seed); }

void exportInTwoFiles(uint64_t seed, const fs::path& path) {
  SameDiff sd;
  identity(sd.var("v", weightsOf(seed + 100)));
  const SDVariable y = identity(sd.var("w", weightsOf(seed))).rename("y");
  const Model model{.graph = Graph::of(y).shared_from_this()};
  onnx_export::writeModel(onnx_export::Exporter(model, *model.graph, {}).run(), {}, path, 4000);
}

void checkHolds(uint64_t seed, const fs::path& path) {
  CHECK_THAT(SameDiff::load(path).outputSingle({}, "y"), equalTo(weightsOf(seed)));
}

}  // namespace

TEST_CASE_METHOD(ScratchFolder, "the weights of an export that is too large go into a file beside it", "[export]") {
  const fs::path model = path() / (GENERATE(as<std::string>(), "model", std::string(240, 'm'), "caf\xe9") + ".onnx");
  exportInTwoFiles(1, model);
  CHECK(fileNames().size() == 2);
  CHECK(fs::file_size(model) < 1000);
  expectValidOnnx(model);
  checkHolds(1, model);
}

TEST_CASE_METHOD(ScratchFolder, "a copy of an export keeps its weights through later saves", "[export]") {
  exportInTwoFiles(1, path() / "run.onnx");
  fs::copy_file(path() / "run.onnx", path() / "best.onnx");
  exportInTwoFiles(2, path() / "run.onnx");
  checkHolds(2, path() / "run.onnx");
  SameDiff::load(path() / "run.onnx").save(path() / "run.onnx");
  checkHolds(2, path() / "run.onnx");
  checkHolds(1, path() / "best.onnx");
}

TEST_CASE_METHOD(ScratchFolder, "a weights file is used again only if it still holds the same weights", "[export]") {
  exportInTwoFiles(1, path() / "run.onnx");
  exportInTwoFiles(1, path() / "run.onnx");
  REQUIRE(fileNames().size() == 2);
  const std::string name = fileNames()[0].ends_with(".weights") ? fileNames()[0] : fileNames()[1];
  const std::string edited(fs::file_size(path() / name), 'e');
  write(name, edited);
  exportInTwoFiles(1, path() / "run.onnx");
  checkHolds(1, path() / "run.onnx");
  CHECK(readFile(path() / name) == edited);
}

TEST_CASE_METHOD(ScratchFolder, "a private export gets a private weights file", "[export]") {
  constexpr fs::perms kPrivate = fs::perms::owner_read | fs::perms::owner_write;
  exportInTwoFiles(1, path() / "run.onnx");
  const fs::path earlier = path() / fileNames().at(1);
  fs::permissions(earlier, fs::perms::others_read, fs::perm_options::add);
  fs::permissions(path() / "run.onnx", kPrivate);
  const uint64_t seed = GENERATE(1, 2);
  exportInTwoFiles(seed, path() / "run.onnx");
  fs::remove(earlier);
  checkHolds(seed, path() / "run.onnx");
  for (const std::string& name : fileNames()) CHECK(fs::status(path() / name).permissions() == kPrivate);
}

TEST_CASE_METHOD(ScratchFolder, "an export through a link has its weights beside the real file", "[export]") {
  fs::create_directory(path() / "real");
  fs::create_symlink("real/model.onnx", path() / "link.onnx");
  exportInTwoFiles(1, path() / "link.onnx");
  checkHolds(1, path() / "link.onnx");
  checkHolds(1, path() / "real/model.onnx");
}

TEST_CASE_METHOD(ScratchFolder, "a disk that fills with the weights leaves the earlier export alone", "[export]") {
  exportInTwoFiles(1, path() / "run.onnx");
  const std::vector<std::string> before = fileNames();
  const auto exportOnFullDisk = [&] {
    const ScopedResourceLimit limit(RLIMIT_FSIZE, 5000);
    exportInTwoFiles(2, path() / "run.onnx");
  };
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  CHECK_FAILS(exportOnFullDisk(), ".weights: cannot write the file");
  std::signal(SIGXFSZ, handler);
  CHECK(fileNames() == before);
  checkHolds(1, path() / "run.onnx");
}
