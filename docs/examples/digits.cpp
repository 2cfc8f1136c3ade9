// Builds a classifier for handwritten digits, saves it, shows its fused plan, and trains it.
// usage: digits [digits.npz]

#include <filesystem>
#include <iostream>
#include <random>

#include <dodiff/dodiff.h>

using namespace dodiff;

namespace {

SDVariable dense(SameDiff& sd, const std::string& name, const SDVariable& x, int64_t width) {
  const NameScope scope = sd.withNameScope(name);
  const int64_t inputs = x.getShape()[1].number();
  return mmul(x, sd.var("w", DType::f32, {inputs, width}, init::xavier())) + sd.var("b", DType::f32, {width});
}

SameDiff classifier() {
  SameDiff sd;
  const SDVariable pixels = sd.placeHolder("pixels", DType::u8, {"batch", 64});
  const SDVariable label = sd.placeHolder("label", DType::u8, {"batch"});
  const SDVariable hidden = nn::elu(dense(sd, "hidden", castTo(pixels, DType::f32) / 16, 128));
  const SDVariable logits = dense(sd, "output", hidden, 10).rename("logits");
  sd.setLossVariables({loss::sparseSoftmaxCrossEntropy(logits, label).rename("loss")});
  return sd;
}

/// Of every five examples, those at these positions.
TensorMap fifths(const TensorMap& data, const std::vector<int64_t>& positions) {
  SameDiff sd;
  TensorMap chosen;
  for (const auto& [name, array] : data) {
    std::vector<SDVariable> parts;
    for (const int64_t first : positions) parts.push_back(stridedSlice(sd.constant(array), {first}, {INT64_MAX}, {5}));
    chosen[name] = sd.outputSingle({}, concat(parts, 0));
  }
  return chosen;
}

}  // namespace

int main(int argc, char** argv) try {
  const TensorMap data = loadArrays(argc > 1 ? argv[1] : "digits.npz");

  const auto file = std::filesystem::temp_directory_path() / (std::to_string(std::random_device()()) + "-digits.ddg");
  classifier().save(file);
  SameDiff sd = SameDiff::load(file);
  std::filesystem::remove(file);
  std::cout << sd.dump({.stage = DumpStage::plan, .dims = {{"batch", 32}}, .outputs = {"logits"}}) << '\n';

  sd.setTrainingConfig({.updater = Adam{.learningRate = 3e-3}, .batchSize = 32});
  const History history = sd.fit(fifths(data, {1, 2, 3, 4}), 30);
  std::cout << "loss: " << history.epochLosses.front() << " in the first epoch, " << history.epochLosses.back()
            << " in the last\n";

  Evaluation heldOut;
  sd.evaluate(fifths(data, {0}), "logits", "label", {heldOut});
  std::cout << "held-out " << heldOut.toString();
  return heldOut.accuracy() >= 0.95 ? 0 : 1;
} catch (const Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
