#include <dodiff/activations.h>
#include <dodiff/arithmetic.h>
#include <dodiff/attention.h>
#include <dodiff/functions.h>
#include <dodiff/grad.h>
#include <dodiff/logic.h>
#include <dodiff/matmul.h>
#include <dodiff/shape.h>

#include "passes/fusion/fuse_attention.h"
#include "passes/simplify/cse.h"
#include "passes/simplify/simplify.h"
#include "passes/specialize/specialize.h"
#include "runtime/jit/loop.h"
#include "tests/passes/sketch.h"
#include "tests/support/matchers.h"

using namespace dodiff;
using namespace dodiff::test;
using Catch::Matchers::StartsWith;

namespace {

struct Attending : Sketch {
  Graph fused(const Variables& outputs) const {
    const auto passes = [&](Graph& graph) {
      std::vector<Value> facts;
      for (const Tensor& argument : arguments()) facts.push_back({Type::of(argument)});
      graph = specialize(graph, facts, [](const Graph&, const Node&) { return false; });
      simplify(graph);
      mergeCommonSubexpressions(graph);
      fuseAttention(graph, jit::canFuse);
    };
    return after(passes, outputs);
  }
  bool fuses(const Variables& outputs) const { return countOf(fused(outputs), "fused_attention") == 1; }
  /// Whether the fused node is the only op.
  bool fusesWhole(const SDVariable& output) const {
    const std::string ops = opsOf(fused({output}));
    return ops.starts_with("fused_attention{") && ops.find('}') == ops.size() - 1;
  }
  SDVariable weighed(const SDVariable& scores) const { return mmul(nn::softmax(scores), v); }

  SDVariable q = random({2, 16, 4});
  SDVariable k = random({2, 4, 16});
  SDVariable v = random({2, 16, 3});
  SDVariable bias = random({2, 1, 16});
  SDVariable mask = input(randomTensor(DType::boolean, {16, 16}, 1));
};

}  // namespace

TEST_CASE_METHOD(Attending, "attention fuses in the forms that exporters write", "[passes][attention]") {
  CHECK(fusesWhole(weighed(mmul(q * 0.7, k * 0.7))));
  CHECK(fusesWhole(weighed(mmul(q, k) / 2 + bias)));
  CHECK(fusesWhole(weighed(bias + 0.5 * mmul(q, k))));
  CHECK(fusesWhole(weighed(where(mask, mmul(q, k) / 2, -1e30) + bias)));
  CHECK(fusesWhole(weighed(where(mask, -1e30, mmul(q * 0.5, k)))));
  const SDVariable weights = nn::softmax(mmul(q, k) + bias);
  CHECK(fusesWhole(mmul(where(isNaN(weights), 0, weights), v)));
  CHECK(fusesWhole(mmul(where(mask, weights, 0), v)));
  CHECK(fusesWhole(mmul(where(mask, 0, weights), v)));
  const SDVariable swapped = mmul(permute(random({16, 2, 4}), {1, 0, 2}), permute(random({16, 2, 4}), {1, 2, 0}));
  CHECK(fuses({weighed(matrixTranspose(swapped))}));
  CHECK(fuses({matrixTranspose(mmul(weights, permute(random({16, 2, 3}), {1, 0, 2})))}));
  CHECK(fuses({nn::dotProductAttention(q, matrixTranspose(k), v, {.mask = mask, .causal = true})}));
}

TEST_CASE_METHOD(Attending, "any elementwise function of the scores fuses", "[passes][attention]") {
  const SDVariable scores = mmul(q, k);
  CHECK(fusesWhole(weighed(tanh(scores / 5) * 5)));
  CHECK(fusesWhole(weighed(scores * scores)));
  CHECK(fusesWhole(weighed(where(mask, scores, bias))));
  CHECK(fusesWhole(weighed(where(gt(scores, 0), scores, scores * bias))));
}

TEST_CASE_METHOD(Attending, "what does not depend on the first matmul stays outside", "[passes][attention]") {
  CHECK_THAT(opsOf(fused({weighed(mmul(q, k) + exp(random({2, 16, 16})))})), StartsWith("exp fused_attention{"));
  // Of two matmuls, the one that nothing else reads is taken.
  const SDVariable relative = mmul(q, random({2, 4, 16}));
  CHECK(fuses({weighed(relative + mmul(q, k)), relative}));
}

TEST_CASE_METHOD(Attending, "attention stays apart if the JIT cannot compute its scores", "[passes][attention]") {
  const SDVariable scores = mmul(q, k);
  const SDVariable integers = castTo(scores, DType::i32);
  CHECK_FALSE(fuses({weighed(castTo(integers / 2, DType::f32))}));
  CHECK_FALSE(fuses({weighed(castTo(tanh(castTo(scores, DType::f64)), DType::f32))}));
}

TEST_CASE_METHOD(Attending, "attention stays apart if its inner values are needed", "[passes][attention]") {
  const SDVariable scores = mmul(q, k);
  const SDVariable weights = nn::softmax(scores + bias);
  const SDVariable output = mmul(weights, v);
  CHECK(fuses({output}));
  CHECK_FALSE(fuses({output, scores}));
  CHECK_FALSE(fuses({output, scores + bias}));
  CHECK_FALSE(fuses({output, weights}));
  CHECK_FALSE(fuses({output, grad(output, q)}));
}

TEST_CASE_METHOD(Attending, "what only looks like attention stays apart", "[passes][attention]") {
  const SDVariable scores = mmul(q, k);
  const SDVariable weights = nn::softmax(scores);
  CHECK_FALSE(fuses({mmul(nn::softmax(scores, 1), v)}));
  CHECK_FALSE(fuses({mmul(nn::logSoftmax(scores), v)}));
  CHECK_FALSE(fuses({mmul(k, weights)}));
  CHECK_FALSE(fuses({mmul(where(gt(weights, 0.1), weights, 0), v)}));
  CHECK_FALSE(fuses({mmul(where(gt(scores, 0), weights, 0), v)}));
  CHECK_FALSE(fuses({mmul(where(isNaN(weights), 1, weights), v)}));
  CHECK_FALSE(fuses({weighed(matrixTranspose(scores) + scores)}));
  CHECK_FALSE(fuses({weighed(scores * nn::softmax(scores, 1))}));
  CHECK_FALSE(fuses({weighed(mmul(random({2, 1, 4}), k) + random({16, 16}))}));
}

TEST_CASE_METHOD(Attending, "attention fuses in f64 too", "[passes][attention]") {
  const auto wide = [](const SDVariable& x) { return castTo(x, DType::f64); };
  CHECK(fuses({mmul(nn::softmax(mmul(wide(q), wide(k))), wide(v))}));
}

TEST_CASE_METHOD(Attending, "two attentions do not share a matmul", "[passes][attention]") {
  CHECK(fuses({mmul(nn::softmax(weighed(mmul(q, k))), random({2, 3, 5}))}));
}
