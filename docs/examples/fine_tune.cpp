// Gives a pretrained image classifier, such as ResNet-18, a new head, fine-tunes it, and saves it as ONNX.

#include <algorithm>
#include <iostream>

#include <dodiff/dodiff.h>

using namespace dodiff;

int main(int argc, char** argv) try {
  if (argc != 5) {
    std::cerr << "usage: fine_tune MODEL.onnx FEATURES DATA.npz OUT.onnx\n"
                 "FEATURES names the matrix that the old head reads; graph-dump shows it.\n"
                 "DATA has the images, named as the model's input, and their class numbers, named \"label\".\n";
    return 2;
  }
  SameDiff sd = SameDiff::load(argv[1]);
  const SDVariable features = sd.getVariable(argv[2]);
  const TensorMap data = loadArrays(argv[3]);
  const Tensor labels = data.at("label").castTo(DType::i64);
  const int64_t classes = std::ranges::max(labels.values<int64_t>()) + 1;

  // The old head stays in the graph, but no output reaches it any more. The new one first standardizes the features.
  const int64_t width = features.getShape().back().number();
  const auto vector = [&](const std::string& name, double value) {
    return sd.var("head/" + name, Tensor::full(DType::f32, {width}, value));
  };
  const SDVariable scaled =
      nn::batchNorm(features, vector("gain", 1), vector("shift", 0), vector("mean", 0), vector("variance", 0));
  const SDVariable w = sd.var("head/w", DType::f32, {width, classes});
  const SDVariable logits = nn::linear(scaled, w, sd.var("head/b", DType::f32, {classes})).rename("head/logits");
  sd.setOutputs({logits});
  sd.setLossVariables({loss::sparseSoftmaxCrossEntropy(logits, sd.placeHolder("label", DType::i64, {"batch"}))});
  const Listener progress = listeners::progress(std::cout);

  // First the head alone, which needs no backward pass through the rest.
  sd.freeze({"*"});
  sd.unfreeze({"head/*"});
  sd.setTrainingConfig({.updater = AdamW{.learningRate = 3e-3}, .batchSize = 16});
  sd.fit(data, {.epochs = 1, .listeners = {progress}});

  // Then all of it, at a rate that falls to 0. The imported batch norms keep the statistics of the file.
  sd.unfreeze({"*"});
  sd.resetTraining();  // The schedule counts from here.
  const schedule::Cosine threeEpochs{3 * ((labels.size() + 15) / 16)};
  sd.setTrainingConfig({.updater = AdamW{1e-3}, .schedule = threeEpochs, .batchSize = 16, .clipGlobalNorm = 1});
  sd.fit(data, {.epochs = 3, .listeners = {progress}});

  Evaluation evaluation;
  sd.evaluate(data, logits, "label", {evaluation});
  std::cout << "training " << evaluation.toString();
  sd.save(argv[4]);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
