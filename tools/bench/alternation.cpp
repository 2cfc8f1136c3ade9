// A GAN's two steps in turns, against the same two steps of models that each train only one of the networks.

#include <fmt/format.h>

#include <dodiff/dodiff.h>

#include "tools/bench/bench.h"

namespace dodiff::bench {
namespace {

const TrainingConfig kGanConfig{.updater = Adam{.learningRate = 2e-4, .beta1 = 0.5}};

/// Networks of three dense layers each, "generator/" and "critic/", with the losses "generatorLoss" and "criticLoss".
SameDiff gan(int64_t batch, int64_t width, TensorMap& feeds) {
  SameDiff sd;
  const auto network = [&](const std::string& name, const Sizes& widths) {
    const NameScope scope = sd.withNameScope(name);
    std::vector<std::pair<SDVariable, SDVariable>> layers;
    for (size_t i = 1; i < widths.size(); ++i) {
      const SDVariable w = sd.var(fmt::format("w{}", i), DType::f32, {widths[i - 1], widths[i]}, init::xavier());
      layers.emplace_back(w, sd.var(fmt::format("b{}", i), DType::f32, {widths[i]}));
    }
    return [layers](SDVariable x) {
      for (size_t i = 0; const auto& [w, b] : layers) x = mmul(i++ == 0 ? x : nn::leakyRelu(x, 0.2), w) + b;
      return x;
    };
  };
  const SDVariable fake = network("generator", {32, width, width, width})(randomInput(sd, feeds, "noise", {batch, 32}));
  const auto critic = network("critic", {width, width, width, 1});
  const SDVariable real = randomInput(sd, feeds, "real", {batch, width});
  mean(nn::softplus(-critic(real)) + nn::softplus(critic(fake))).rename("criticLoss");
  mean(nn::softplus(-critic(fake))).rename("generatorLoss");
  return sd;
}

void trainOnly(const std::string& network, SameDiff& sd) {
  sd.setLossVariables({network + "Loss"});
  sd.freeze({"*"});
  sd.unfreeze({network + "/*"});
  sd.setTrainingConfig(kGanConfig);
}

void raceAlternation(int64_t batch, int64_t width) {
  TensorMap feeds;
  SameDiff withTrainers = gan(batch, width, feeds);
  SameDiff switching = withTrainers.dup();
  SameDiff onlyCritic = withTrainers.dup();
  SameDiff onlyGenerator = withTrainers.dup();
  trainOnly("critic", onlyCritic);
  trainOnly("generator", onlyGenerator);
  const Trainer critic = withTrainers.trainer("criticLoss", {"critic/*"}, kGanConfig);
  const Trainer generator = withTrainers.trainer("generatorLoss", {"generator/*"}, kGanConfig);

  const Action apart = [&] {
    onlyCritic.fitBatch(feeds);
    onlyGenerator.fitBatch(feeds);
  };
  const Action byTrainers = [&] {
    critic.fitBatch(feeds);
    generator.fitBatch(feeds);
  };
  const Action bySwitching = [&] {
    for (const char* network : {"critic", "generator"}) {
      trainOnly(network, switching);
      switching.fitBatch(feeds);
    }
  };
  // Its first round does not yet keep what it compiles.
  bySwitching();
  const std::vector<Timing> timings = race({apart, byTrainers, bySwitching});
  report(fmt::format("two steps apart, batch {}, width {}", batch, width), timings[0]);
  report("two trainers in turns", timings[1]);
  report("setLossVariables and freeze in turns", timings[2]);
  reportAtMost("trainers over the steps apart", timings[1].median / timings[0].median, 1.1);
}

const Benchmark kAlternation("alternation", [] {
  raceAlternation(32, 64);
  raceAlternation(64, 256);
  raceAlternation(128, 1024);
});

}  // namespace
}  // namespace dodiff::bench
