#include "ops/math/random.h"

#include <dodiff/random.h>

#include "graph/tensor/convert.h"
#include "ops/formats/onnx/translators/translators.h"
#include "ops/support/family.h"
#include "ops/support/modes.h"

namespace dodiff::onnx_ops {
namespace {

using N = const ForeignNode&;

// The ops that end in "Like" have an input in place of the attribute `shape`.
SDVariable sizes(N n) { return n.hasInput(0) ? shape(n[0]) : n.constant(toTensor(n.attr<Sizes>("shape"))); }
DType drawnType(N n) { return typeIn(n, "dtype", n.hasInput(0) ? n[0].dataType() : DType::f32); }

SDVariable uniform(N n) { return random::uniform(sizes(n), n.real("low", 0), n.real("high", 1), drawnType(n)); }
SDVariable normal(N n) { return random::normal(sizes(n), n.real("mean", 0), n.real("scale", 1), drawnType(n)); }

Variables dropout(N n) {
  const bool wasTraining = !n.flag("is_test", n.version() >= 7);
  const SDVariable mode = n.hasInput(2) ? reshape(n[2], Sizes{}) : n.constant(Tensor::scalar(wasTraining));
  const SDVariable rate = n.hasInput(1) ? reshape(n[1], Sizes{}) : n.constant(Tensor::scalar(n.real("ratio", 0.5)));
  const SDVariable isOn = importedMode(mode);
  const auto [values, kept] = dropoutIf(isOn, n[0], rate);
  if (!n.wants(1)) return {values};
  const SDVariable mask = where(isOn, kept, true);
  return {values, n.version() < 10 ? castTo(mask, n[0].dataType()) : mask};
}

}  // namespace

void addRandom(Translators& table) {
  table.add("Bernoulli", "random_uniform", [](N n) { return random::bernoulli(sizes(n), n[0], drawnType(n)); });
  table.add("Dropout", "random_uniform", dropout);
  table.add("Multinomial", "random_uniform", [](N n) {
    return castTo(random::multinomial(n[0], n.integer("sample_size", 1)), typeIn(n, "dtype", DType::i32));
  });
  table.add("RandomNormal", "random_uniform", normal);
  table.add("RandomNormalLike", "random_uniform", normal);
  table.add("RandomUniform", "random_uniform", uniform);
  table.add("RandomUniformLike", "random_uniform", uniform);
}

}  // namespace dodiff::onnx_ops
