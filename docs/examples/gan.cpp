// A conditional GAN that learns to draw the digit that it is asked for. Each of its two networks has a trainer.
// usage: gan [digits.npz]

#include <cmath>
#include <iostream>

#include <dodiff/dodiff.h>

using namespace dodiff;

int main(int argc, char** argv) try {
  const TensorMap data = loadArrays(argc > 1 ? argv[1] : "digits.npz");
  SameDiff sd;
  const SDVariable real = castTo(sd.placeHolder("pixels", DType::u8, {"batch", 64}), DType::f32) / 16;
  const SDVariable wanted = oneHot(sd.placeHolder("label", DType::u8, {"batch"}), 10);

  // Two layers that also see the label. All calls of the result share their weights.
  const auto network = [&](const std::string& name, int64_t inputs, int64_t outputs) {
    const NameScope scope = sd.withNameScope(name);
    const SDVariable w1 = sd.var("w1", DType::f32, {inputs + 10, 128}, init::xavier());
    const SDVariable b1 = sd.var("b1", DType::f32, {128});
    const SDVariable w2 = sd.var("w2", DType::f32, {128, outputs}, init::xavier());
    const SDVariable b2 = sd.var("b2", DType::f32, {outputs});
    return
        [=](const SDVariable& x) { return mmul(nn::leakyRelu(mmul(concat({x, wanted}, 1), w1) + b1, 0.2), w2) + b2; };
  };
  const SDVariable fake = nn::sigmoid(network("generator", 10, 64)(random::normal(shape(wanted))));
  const auto realness = network("critic", 64, 1);
  const SDVariable criticLoss = mean(nn::softplus(-realness(real)) + nn::softplus(realness(fake)));
  const SDVariable generatorLoss = mean(nn::softplus(-realness(fake)));

  const TrainingConfig config{.updater = Adam{.learningRate = 2e-3, .beta1 = 0.5}, .batchSize = 64};
  const Trainer critic = sd.trainer(criticLoss, {"critic/*"}, config);
  const Trainer generator = sd.trainer(generatorLoss, {"generator/*"}, config);
  std::vector<uint8_t> labels(100);
  for (size_t i = 0; i < labels.size(); ++i) labels[i] = i % 10;
  const TensorMap request = {{"label", Tensor::from<uint8_t>({100}, labels)}};
  critic.fit(data, {.steps = 5000, .listeners = {{.stepDone = [&](FitState&) { generator.fitBatch(request); }}}});

  // A drawing is read as the digit of the real image that is nearest to it.
  const SDVariable distances =
      sum(square(expandDims(fake * 16, {1}) - sd.constant(data.at("pixels").castTo(DType::f32))), {2});
  const SDVariable read = gather(sd.constant(data.at("label")), argmin(distances, 1));
  const SDVariable legible = mean(castTo(read == sd.getVariable("label"), DType::f32));
  const TensorMap results = sd.output(request, {fake, legible});
  const std::span<const float> pixels = results.at(fake.name()).values<float>();
  for (size_t row = 0; row < 8; ++row) {
    for (size_t x = 0; x < 80; ++x) std::cout << " .:+#@"[std::lround(5 * pixels[(x / 8 * 64) + (row * 8) + (x % 8)])];
    std::cout << '\n';
  }
  const auto share = results.at(legible.name()).item<float>();
  std::cout << 100 * share << "% of the drawings look like the digit that was asked for\n";
  return share >= 0.8 ? 0 : 1;
} catch (const Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
