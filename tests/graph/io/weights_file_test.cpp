#include <algorithm>
#include <csignal>
#include <fstream>

#include <sys/resource.h>

#include "graph/convert.h"
#include "graph/io/graph_file.h"
#include "graph/memory.h"
#include "tests/support/files.h"
#include "tests/support/matchers.h"

using namespace dodiff;
using namespace dodiff::test;
namespace fs = std::filesystem;

namespace {

/// Just too large for a text file. Value 0 is small, and value 1 leaves a gap before value 2.
Model largeModel(double value) {
  Model model;
  model.graph->addConstant(f32({value}));
  model.graph->addConstant(Tensor::full(DType::u8, {2001}, value));
  model.graph->addVariable(std::make_shared<StoredVariable>(Tensor::full(DType::f32, {1 << 20}, value)));
  return model;
}

Model load(const fs::path& path) { return loadModel(path, OpRegistry()); }

bool haveEqualTensors(const Model& a, const Model& b) {
  return std::ranges::all_of(ValueIds{0, 1, 2}, [&](ValueId id) {
    return identical(a.graph->handle(id).getArr(), b.graph->handle(id).getArr());
  });
}

/// Makes writes beyond a file size fail, as on a full disk.
class FileSizeLimit {
 public:
  explicit FileSizeLimit(rlim_t bytes) : handler_(std::signal(SIGXFSZ, SIG_IGN)) {
    getrlimit(RLIMIT_FSIZE, &saved_);
    const rlimit limit{bytes, saved_.rlim_max};
    setrlimit(RLIMIT_FSIZE, &limit);
  }
  FileSizeLimit(const FileSizeLimit&) = delete;
  FileSizeLimit& operator=(const FileSizeLimit&) = delete;
  ~FileSizeLimit() {
    setrlimit(RLIMIT_FSIZE, &saved_);
    std::signal(SIGXFSZ, handler_);
  }

 private:
  void (*handler_)(int);
  rlimit saved_{};
};

void saveOnFullDisk(const Model& model, const fs::path& path, rlim_t bytes) {
  const FileSizeLimit limit(bytes);
  saveModel(model, path);
}

}  // namespace

TEST_CASE("large weights go to a file beside the model, which is mapped and never written", "[io]") {
  const ScratchFolder folder;
  saveModel(largeModel(1), folder / "m.txtpb");
  REQUIRE(folder.fileNames().size() == 2);
  CHECK(fs::file_size(folder / "m.txtpb") < 1000);
  const fs::path weights = folder / folder.fileNames()[1];

  const Model loaded = load(folder / "m.txtpb");
  CHECK(haveEqualTensors(loaded, largeModel(1)));
  CHECK(reinterpret_cast<uintptr_t>(loaded.graph->handle(2).getArr().bytes().data()) % kAlignment == 0);

  std::ranges::fill(loaded.graph->value(2).variable->beginWrite(), std::byte{0});
  CHECK(haveEqualTensors(load(folder / "m.txtpb"), largeModel(1)));

  std::ofstream(weights, std::ios::in | std::ios::binary) << '\x09';
  CHECK(loaded.graph->handle(1).getArr().values<uint8_t>()[0] == 9);
}

TEST_CASE("a binary model keeps more of its weights inside", "[io]") {
  const ScratchFolder folder;
  saveModel(largeModel(1), folder / "m.ddg");
  CHECK(folder.fileNames() == std::vector<std::string>{"m.ddg"});
}

TEST_CASE("saving again removes the model's earlier weights and nothing else", "[io]") {
  const ScratchFolder folder;
  saveModel(largeModel(1), folder / "other.json");
  folder.write("m.json.backup.weights", "mine");
  const std::vector<std::string> others = folder.fileNames();

  saveModel(largeModel(1), folder / "m.json");
  const Model first = load(folder / "m.json");
  saveModel(first, folder / "m.json");
  CHECK(haveEqualTensors(load(folder / "m.json"), largeModel(1)));
  saveModel(largeModel(2), folder / "m.json");
  CHECK(haveEqualTensors(load(folder / "m.json"), largeModel(2)));
  CHECK(haveEqualTensors(first, largeModel(1)));
  CHECK(folder.fileNames().size() == others.size() + 2);

  saveModel(Model(), folder / "m.json");
  fs::remove(folder / "m.json");
  CHECK(folder.fileNames() == others);
}

TEST_CASE("a full disk leaves the earlier model whole, and no litter", "[io]") {
  const ScratchFolder folder;
  saveModel(largeModel(1), folder / "m.json");
  const std::vector<std::string> before = folder.fileNames();
  CHECK_FAILS(saveOnFullDisk(largeModel(2), folder / "m.json", 100), "m.json: cannot write the file");
  CHECK_FAILS(saveOnFullDisk(largeModel(2), folder / "m.json", 100000), ".weights: cannot write the file");
  CHECK(folder.fileNames() == before);
  CHECK(haveEqualTensors(load(folder / "m.json"), largeModel(1)));
}

TEST_CASE("saving through a link keeps the link and the file's permissions", "[io]") {
  const ScratchFolder folder;
  const ScratchFolder elsewhere;
  constexpr fs::perms kPrivate = fs::perms::owner_read | fs::perms::owner_write;
  fs::permissions(elsewhere.write("real.json", ""), kPrivate);
  fs::create_symlink(elsewhere / "real.json", folder / "link.json");
  saveModel(largeModel(1), folder / "link.json");
  CHECK(fs::is_symlink(folder / "link.json"));
  CHECK(fs::status(elsewhere / "real.json").permissions() == kPrivate);
  CHECK(haveEqualTensors(load(folder / "link.json"), load(elsewhere / "real.json")));
}

TEST_CASE("a weights file that is cut off, missing or elsewhere is named", "[io]") {
  const ScratchFolder folder;
  saveModel(largeModel(1), folder / "m.json");
  const std::string weights = folder.fileNames().at(1);
  fs::resize_file(folder / weights, fs::file_size(folder / weights) - 1);
  CHECK_FAILS(load(folder / "m.json"), weights + "\": 4194304 bytes at offset 2048 are past the end");
  fs::remove(folder / weights);
  CHECK_FAILS(load(folder / "m.json"), weights + "\", which belongs in the same folder: cannot read the file");
  CHECK_FAILS(load(folder.write("a.txtpb", "format_version: 1 weights_file: '../w' graph {}")),
              "must be in the model's folder");
}
