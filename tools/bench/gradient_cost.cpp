// What the gradients of all parameters add to a forward run.

#include <dodiff/grad.h>

#include "tools/bench/bench.h"
#include "tools/bench/models.h"

namespace dodiff::bench {
namespace {

Tensor numbers(const Sizes& sizes) { return init::normal(0, 1)(sizes, 0).castTo(DType::f32); }
Tensor indices(const Sizes& sizes) { return init::uniform(0, 1000)(sizes, 0).castTo(DType::i64); }

void compare(const std::string& name, const std::string& batch, const TensorMap& feeds) {
  const std::optional<SameDiff> model = pretrained(name + "-loss-torchscript-unfolded");
  if (!model) return;
  const SDVariable loss = model->getVariable("loss");
  std::vector<SDVariable> outputs = gradients(loss, model->trainableVariables());
  outputs.push_back(loss);
  Call forward(*model, {loss}, feeds);
  Call both(*model, outputs, feeds);
  const std::vector<Timing> times = race({std::ref(forward), std::ref(both)});
  report(name + ", " + batch + ": value", times[0]);
  report("with gradients", times[1]);
  reportAtMost("over the value alone", times[1].median / times[0].median, 3.5);
  forward.showProfile();
  both.showProfile();
}

const Benchmark kGradientCost("gradient-cost", [] {
  compare("resnet18", "8 images of 128^2", {{"x", numbers({8, 3, 128, 128})}, {"labels", indices({8})}});
  compare("resnet18", "16 images of 224^2", {{"x", numbers({16, 3, 224, 224})}, {"labels", indices({16})}});
  compare("minilm", "8 x 64 tokens", sentences(8, 64));
  compare("distilgpt2", "4 x 64 tokens", {{"ids", indices({4, 64})}});
  compare("lstm", "32 x 100 steps", {{"x", numbers({100, 32, 24})}});
});

}  // namespace
}  // namespace dodiff::bench
