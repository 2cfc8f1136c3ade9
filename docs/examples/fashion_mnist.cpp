// Trains a convolutional network to over 90% test accuracy on Fashion-MNIST.

#include <cstdio>
#include <filesystem>
#include <iostream>
#include <memory>

#include <dodiff/dodiff.h>

using namespace dodiff;

namespace {

/// The bytes that follow the header of a compressed IDX file.
Tensor readIdx(const std::string& file, const Sizes& sizes, size_t axesInFile) {
  const std::string command = "gzip --decompress --stdout " + file;
  // NOLINTNEXTLINE(bugprone-command-processor)
  const std::unique_ptr<FILE, int (*)(FILE*)> pipe(popen(command.c_str(), "r"), pclose);
  const auto read = [&](std::span<std::byte> bytes) {
    if (!pipe || fread(bytes.data(), 1, bytes.size(), pipe.get()) != bytes.size()) throw Error("cannot read " + file);
  };
  std::vector<std::byte> header(4 + (4 * axesInFile));
  Tensor array = Tensor::uninitialized(DType::u8, sizes);
  read(header);
  read(array.mutableBytes());
  return array;
}

TensorMap readPart(const std::string& part, int64_t count) {
  return {{"image", readIdx(part + "-images-idx3-ubyte.gz", {count, 1, 28, 28}, 3)},
          {"label", readIdx(part + "-labels-idx1-ubyte.gz", {count}, 1)}};
}

/// Convolution, pooling, batch norm and ReLU.
SDVariable block(SameDiff& sd, const std::string& name, const SDVariable& x, int64_t from, int64_t to) {
  const NameScope scope = sd.withNameScope(name);
  const auto filled = [&](const std::string& part, double value) {
    return sd.var(part, Tensor::full(DType::f32, {to}, value));
  };
  const SDVariable w = sd.var("w", DType::f32, {to, from, 3, 3}, init::relu());
  const SDVariable pooled =
      cnn::maxPooling2d(cnn::conv2d(x, w, {}, {.padding = cnn::Padding::same}), {.kernel = {2, 2}, .strides = {2, 2}});
  return nn::relu(
      nn::batchNorm(pooled, filled("scale", 1), filled("bias", 0), filled("mean", 0), filled("variance", 1)));
}

SDVariable dense(SameDiff& sd, const std::string& name, const SDVariable& x, int64_t from, int64_t to) {
  const NameScope scope = sd.withNameScope(name);
  return mmul(x, sd.var("w", DType::f32, {from, to}, init::xavier())) + sd.var("bias", DType::f32, {to});
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2) {
    std::cerr << "usage: fashion_mnist FOLDER\n"
                 "Debian's package dataset-fashion-mnist puts the files in /usr/share/datasets/fashion-mnist.\n";
    return 2;
  }
  std::filesystem::current_path(argv[1]);

  SameDiff sd;
  SDVariable x = castTo(sd.placeHolder("image", DType::u8, {"batch", 1, 28, 28}), DType::f32) / 255;
  x = block(sd, "second", block(sd, "first", x, 1, 32), 32, 64);
  constexpr int64_t kFeatures = int64_t{64} * 7 * 7;
  x = nn::relu(dense(sd, "hidden", reshape(x, {-1, kFeatures}), kFeatures, 128));
  const SDVariable logits = dense(sd, "output", nn::dropout(x, {.rate = 0.2}), 128, 10);
  sd.setLossVariables({loss::sparseSoftmaxCrossEntropy(logits, sd.placeHolder("label", DType::u8, {"batch"}))});

  constexpr int64_t kEpochs = 3;
  sd.setTrainingConfig({.updater = AdamW{.learningRate = 2e-3},
                        .schedule = schedule::Cosine{kEpochs * 600},
                        .warmUpSteps = 100,
                        .batchSize = 100});
  sd.fit(readPart("train", 60000), {.epochs = kEpochs, .listeners = {listeners::progress(std::cout)}});

  Evaluation test;
  sd.evaluate(readPart("t10k", 10000), logits, "label", {test});
  std::cout << "test " << test.toString();
  return test.accuracy() >= 0.9 ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
