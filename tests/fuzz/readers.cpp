#include "tests/fuzz/readers.h"

#include <algorithm>
#include <stdexcept>

#include <dodiff/arithmetic.h>
#include <dodiff/array_io.h>
#include <dodiff/error.h>
#include <dodiff/grad.h>
#include <dodiff/samediff.h>

#include "tests/support/files.h"
#include "tests/support/scoped_limits.h"

namespace dodiff::test {
namespace {

constexpr Limits kSmall{
    .elements = 1 << 16, .nodes = 20'000, .expandedNodes = 2'000, .unpackedBytes = 1 << 22, .memoryBytes = 1 << 26};

bool succeeds(const std::function<void()>& action) try {
  const CancelScope deadline(std::chrono::milliseconds(300));
  action();
  return true;
} catch (const Error&) {
  return false;
}

/// Free sizes are 2, and integers are 0 or 1, so that they can be indices and sizes.
TensorMap feedsFor(const SameDiff& model) {
  TensorMap feeds;
  for (const SDVariable& input : model.inputs()) {
    Sizes sizes;
    for (const Dim& dim : input.hasRank() ? input.getShape() : Shape{2})
      sizes.push_back(dim.isNumber() ? dim.number() : 2);
    feeds[input.name()] = init::uniform(0, 2)(sizes, feeds.size()).castTo(input.dataType());
  }
  return feeds;
}

void use(SameDiff& model) {
  const auto run = [&](const VariableList& outputs, bool optimizes) {
    model.setCompileOptions({.threads = 1, .optimize = optimizes});
    model.output(feedsFor(model), outputs);
  };
  succeeds([&] { model.summary().append(model.dump()); });
  succeeds([&] { run(model.outputs(), false); });
  succeeds([&] { run(model.outputs(), true); });
  if (!model.getLossVariables().empty()) succeeds([&] { model.fitBatch(feedsFor(model)); });
  for (const Trainer& trainer : model.trainers()) succeeds([&] { trainer.fitBatch(feedsFor(model)); });
  succeeds([&] {
    std::vector<SDVariable> sources = model.trainableVariables();
    std::ranges::copy_if(model.inputs(), std::back_inserter(sources), [](auto& x) { return isFloat(x.dataType()); });
    if (!model.outputs().empty()) run(gradients(model.outputs()[0], sources), true);
  });
}

void use(const Tensor& array) { array.castTo(DType::f64).toString(); }

/// dodiff's own three encodings are one target.
std::string encodingOf(std::string_view bytes) {
  if (bytes.starts_with('{')) return ".json";
  return bytes.starts_with('\x08') ? ".ddg" : ".txtpb";
}

}  // namespace

SameDiff checkpointedModel() {
  SameDiff sd;
  const SDVariable base =
      sd.var("base", Tensor::ones(DType::f32, {2})) * sd.constant(Tensor::ones(DType::f32, {150, 2}));
  const SDVariable loss = (base * sd.var("w", Tensor::ones(DType::f32, {2}))).rename("loss");
  sd.trainer(loss + sd.constant("shift", Tensor::scalar(1.0F)), {"w"});
  return sd;
}

const std::vector<Reader>& Reader::all() {
  static const std::vector<Reader> readers = {
      {"graph", ".ddg"}, {"onnx", ".onnx"}, {"tensorflow", ".pb"},          {"samediff", ".fb"},
      {"npy", ".npy"},   {"npz", ".npz"},   {"safetensors", ".safetensors"}};
  return readers;
}

const Reader& Reader::named(std::string_view name) {
  const auto found = std::ranges::find(all(), name, &Reader::name);
  if (found == all().end()) throw std::invalid_argument("there is no reader named " + std::string(name));
  return *found;
}

bool Reader::tryOn(std::string_view bytes) const {
  static const ScratchFolder folder;
  const ScopedLimits limits(kSmall);
  const std::filesystem::path path = folder.write("file" + (name == "graph" ? encodingOf(bytes) : extension), bytes);
  if (name == "npy") return succeeds([&] { use(loadArray(path)); });
  if (name == "npz" || name == "safetensors") {
    return succeeds([&] {
      for (const auto& [key, array] : loadArrays(path)) use(array);
    });
  }
  SameDiff model;
  const auto restore = [&] { (model = checkpointedModel()).restoreCheckpoint(path); };
  if (!succeeds([&] { model = SameDiff::load(path); }) && (name != "graph" || !succeeds(restore))) return false;
  use(model);
  succeeds([&] { model.save(folder / "exported.onnx"); });
  return true;
}

}  // namespace dodiff::test
