// The files that fuzzing starts from, and a quick run on them with blind changes.

#include "tests/fuzz/readers.h"

#include <map>

#include <catch2/catch_test_macros.hpp>

#include <dodiff/array_io.h>
#include <dodiff/shape.h>

#include "graph/io/files.h"
#include "tests/fuzz/dice.h"
#include "tests/fuzz/mutator.h"
#include "tests/ops/formats/onnx/container_models.h"
#include "tests/ops/formats/onnx/known_results.h"
#include "tests/ops/formats/onnx/suite.h"
#include "tests/ops/formats/onnx/text_model.h"
#include "tests/ops/formats/samediff/frame_files.h"
#include "tests/ops/trial.h"
#include "tests/support/files.h"
#include "tests/support/records.h"

using namespace dodiff;
using namespace dodiff::test;
namespace fs = std::filesystem;

namespace {

constexpr size_t kLargestSeed = 25'000;

/// Small, valid files for each reader.
class Seeds {
 public:
  /// Takes every `stride`th of the many models.
  explicit Seeds(size_t stride) {
    size_t count = 0;
    for (const Table& table : caseTables()) {
      for (const Case& row : table.rows) {
        if (row.outcome == Case::Outcome::runs && ++count % stride == 0) addRow(row, count / stride);
      }
    }
    for (const std::string& name : suiteCaseNames()) {
      if (++count % stride == 0) add("onnx", suiteModel(name));
    }
    for (const KnownResult& row : knownResults()) {
      if (++count % stride == 0) files["onnx"].push_back(onnxModel(row.text(), row.opset).SerializeAsString());
    }
    for (const nlohmann::json& record : readRecords("tests/ops/formats/tensorflow/data/graphs.jsonl")) {
      files["tensorflow"].push_back(record.at("graph"));
    }
    addFrames();
    for (const ContainerModel& model : containerModels()) {
      files["onnx"].push_back(onnxModel(model.text).SerializeAsString());
    }
    addAnnotations();
    addWeights();
    addCheckpoints();
    addArrays();
    for (const fs::path& file : fs::recursive_directory_iterator(sourceFolder() / "tests")) {
      const auto reader = std::ranges::find(Reader::all(), file.extension().string(), &Reader::extension);
      if (reader != Reader::all().end()) add(reader->name, file);
      if (file.extension() == ".txtpb") add("graph", file);
    }
  }

  std::map<std::string, std::vector<std::string>> files;

 private:
  void add(const std::string& reader, const fs::path& file) {
    if (fs::file_size(file) <= kLargestSeed) files[reader].push_back(readFile(file));
  }

  void addRow(const Case& row, size_t number) {
    const Trial trial(row, smallInputs(row), number % 2 == 0 ? Declaration::nameForEachSize : Declaration::weights);
    for (const SDVariable& result : trial.function().outputs) identity(result);
    std::vector<fs::path> forms = {folder_ / "row.ddg"};
    if (number % 3 == 0) forms.push_back(folder_ / (number % 9 == 0 ? "row.json" : "row.txtpb"));
    for (const fs::path& file : forms) {
      trial.sameDiff().save(file);
      add("graph", file);
    }
    // Without a header, as in format 1, no checksum stops a changed byte.
    if (number % 3 == 1) add("graph", folder_.write("bare.ddg", partsOf(readFile(forms[0])).message));
  }

  void addFrames() {
    for (const nlohmann::json& record : readRecords("tests/ops/formats/tensorflow/data/frames.jsonl")) {
      files["tensorflow"].push_back(record.at("graph"));
    }
    for (const auto& [label, bytes] : sameDiffFrameFiles()) files["samediff"].push_back(bytes);
  }

  void addAnnotations() {
    add("onnx", folder_.write("annotated.onnx", annotatedModel().SerializeAsString()));
    for (const char* name : {"annotated.ddg", "annotated.txtpb", "annotated.json"}) {
      imported(annotatedModel()).save(folder_ / name);
      add("graph", folder_ / name);
    }
  }

  /// Tensors that are large enough to lie outside the message.
  void addWeights() {
    SameDiff sd;
    identity(sd.var("w", randomTensor(DType::f32, {3, 99}, 0)));
    identity(sd.constant("mask", randomTensor(DType::boolean, {1025}, 1)));
    sd.save(folder_ / "weights.ddg");
    add("graph", folder_ / "weights.ddg");
  }

  void addCheckpoints() {
    SameDiff sd = checkpointedModel();
    sd.trainer("loss", {"w"}, {Nesterovs{}}).fit({});
    for (const char* name : {"run.ddg", "run.txtpb"}) {
      for (const bool withoutBase : {false, true}) {
        sd.saveCheckpoint(folder_ / name, {.withoutBase = withoutBase});
        add("graph", folder_ / name);
      }
    }
  }

  void addArrays() {
    for (const DType dtype : {DType::boolean, DType::i8, DType::u32, DType::f16, DType::f64}) {
      const TensorMap arrays = {{"a", randomTensor(dtype, {2, 3}, 0)}, {"b", randomTensor(dtype, {}, 1)}};
      saveArray(arrays.at("a"), folder_ / "a.npy");
      add("npy", folder_ / "a.npy");
      for (const std::string reader : {"npz", "safetensors"}) {
        saveArrays(arrays, folder_ / ("a." + reader));
        add(reader, folder_ / ("a." + reader));
      }
    }
  }

  ScratchFolder folder_;
};

}  // namespace

TEST_CASE("each reader takes or refuses files with a changed bit or field", "[fuzz]") {
  constexpr int kTrials = 400;
  const Seeds seeds(25);
  Dice dice(0);
  for (const Reader& reader : Reader::all()) {
    const std::vector<std::string>& files = seeds.files.at(reader.name);
    int readCount = 0;
    for (int trial = 0; trial < kTrials; ++trial) {
      std::string bytes = files[trial % files.size()];
      if (const auto changed = withChangedFields(reader.name, bytes, dice.among(files), dice.bits());
          changed && dice.percent(50)) {
        bytes = *changed;
      } else {
        const size_t bit = dice.below(8 * bytes.size());
        bytes[bit / 8] ^= static_cast<char>(1 << (bit % 8));
      }
      readCount += reader.tryOn(bytes) ? 1 : 0;
    }
    INFO(reader.name);
    CHECK(readCount > 0);
    CHECK(readCount < kTrials);
  }
}

TEST_CASE("changed fields of a .ddg file get past its header", "[fuzz]") {
  const ScratchFolder folder;
  SameDiff sd;
  identity(sd.var("w", randomTensor(DType::f32, {300}, 0)));
  sd.save(folder / "m.ddg");
  const std::string bytes = readFile(folder / "m.ddg");
  int readCount = 0;
  for (uint64_t seed = 0; seed < 50; ++seed) {
    const std::string changed = withChangedFields("graph", bytes, bytes, seed).value();
    CHECK(partsOf(changed).weights == partsOf(bytes).weights);
    readCount += changed != bytes && Reader::named("graph").tryOn(changed) ? 1 : 0;
  }
  CHECK(readCount > 0);
}

TEST_CASE("write the seeds for fuzzing to corpus/ in the build folder", "[.write-seeds]") {
  for (const auto& [reader, files] : Seeds(1).files) {
    const fs::path folder = buildFolder() / "corpus" / reader;
    fs::create_directories(folder);
    for (size_t i = 0; i < files.size(); ++i) CHECK_NOTHROW(writeFile(folder / fmt::format("seed{}", i), files[i]));
  }
}
