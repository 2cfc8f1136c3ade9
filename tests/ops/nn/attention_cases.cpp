#include <dodiff/attention.h>

#include "tests/ops/case.h"

namespace dodiff::test {
namespace {

using nn::AttentionOptions;

constexpr double kLn3 = 1.0986122886681098;

Builder attention(const AttentionOptions& options = {}) {
  return [=](Var q, Var k, Var v) { return nn::dotProductAttention(q, k, v, options); };
}

void weightRows(Table& t) {
  // Each of these makes the scores 0 and log 3, and so the weights 1/4 and 3/4.
  const Tensor values = f32({2, 1}, {4, 8});
  const Tensor seven = f32({1, 1}, {7});
  t.add("the default scale", attention(), {f32({1, 4}, {2, 0, 0, 0}), f32({2, 4}, {0, 1, 0, 0, kLn3, 0, 0, 0}), values})
      .gives(seven);
  t.add("a scale", attention({.scale = kLn3}), {f32({1, 1}, {1}), f32({2, 1}, {0, 1}), values})
      .gives(seven)
      .hasGradients({f32({1, 1}, {0.75 * kLn3}), f32({2, 1}, {-0.75 * kLn3, 0.75 * kLn3}), f32({2, 1}, {0.25, 0.75})});
  t.add("a softcap", attention({.softcap = kLn3}), {f32({1, 1}, {1}), f32({2, 1}, {0, 100}), values}).gives(seven);
  t.add("no keys", attention(), {random({1, 2}), random({0, 2}), random({0, 1})}).gives(f32({1, 1}, {0}));
  t.add("matrices", attention(), {random({"q", "d"}), random({"k", "d"}), random({"k", "e"})});
  t.add("integers", attention(), {i32({1, 1}, {1}), seven, seven})
      .fails("attention: needs matrices of one floating-point type");
}

void maskRows(Table& t) {
  // With equal scores, each query gets the mean of the values that it sees.
  const std::vector<Input> level = {f32({2, 1}, {0, 0}), f32({3, 1}, {1, 1, 1}), f32({3, 1}, {2, 4, 12})};
  const auto means = [](double first, double second) { return f32({2, 1}, {first, second}); };
  t.add("causal", attention({.causal = true}), level).gives(means(2, 3));
  t.add("causal after a cache", attention({.causal = true, .queryOffset = 1}), level).gives(means(3, 6));
  t.add("windows", attention({.leftWindow = 0, .rightWindow = 1}), level).gives(means(3, 8));
  t.add("a negative window", attention({.leftWindow = -1}), level).fails("a window cannot be negative");

  const auto masked = [](Var q, Var k, Var v, Var mask) { return nn::dotProductAttention(q, k, v, {.mask = mask}); };
  const auto biased = [](Var q, Var k, Var v, Var bias) { return nn::dotProductAttention(q, k, v, {.bias = bias}); };
  std::vector<Tensor> gradients = {means(0, 0), f32({3, 1}, {0, 0, 0}), f32({3, 1}, {0.5, 0, 0.5})};
  t.add("a mask that hides a whole row", masked, {level[0], level[1], level[2], bools({2, 3}, {1, 0, 1, 0, 0, 0})})
      .gives(means(7, 0))
      .hasGradients(gradients);
  gradients.push_back(f32({2, 3}, {-2.5, 0, 2.5, 0, 0, 0}));
  t.add("a bias that does", biased, {level[0], level[1], level[2], f32({2, 3}, {1, -kInf, 1, -kInf, -kInf, -kInf})})
      .gives(means(7, 0))
      .hasGradients(gradients);
  t.add("a padding mask", masked,
        {random({2, "q", 3}), random({2, "k", 3}), random({2, "k", 2}), random(DType::boolean, {2, 1, "k"})});
  t.add("a bias for grouped heads", biased,
        {random({1, 4, "q", 3}), random({1, 2, "k", 3}), random({1, 2, "k", 2}), random({4, "q", "k"})});
}

void headRows(Table& t) {
  t.add("grouped heads", attention(), {random({1, 4, 1, 1}), random({1, 2, 1, 1}), f32({1, 2, 1, 1}, {5, 7})})
      .gives(f32({1, 4, 1, 1}, {5, 5, 7, 7}));
  t.add("uneven groups", attention(), {random({1, 3, 1, 1}), random({1, 2, 1, 1}), random({1, 2, 1, 1})})
      .fails("are no multiple of those of the keys f32[1,2,1,1]");

  const auto withHeads = [](int64_t heads) {
    return [=](Var q, Var k, Var v) { return nn::multiHeadAttention(q, k, v, heads); };
  };
  t.add("two heads", withHeads(2),
        {f32({1, 1, 2}, {1, -1}), f32({1, 2, 2}, {0, 0, kLn3, kLn3}), f32({1, 2, 2}, {4, 4, 8, 8})})
      .gives(f32({1, 1, 2}, {7, 5}));
  t.add("four heads in two groups", withHeads(4), {random({2, "q", 8}), random({2, "k", 4}), random({2, "k", 6})});
  const std::vector<Input> wide(3, random({1, 1, 3}));
  t.add("no heads", withHeads(0), wide).fails("cannot have 0 heads");
  t.add("heads that do not divide", withHeads(2), wide).fails("cannot reshape f32[1,1,3]");
}

void rotaryRows(Table& t) {
  const auto rotary = [](nn::RotaryPairs pairs) {
    return [=](Var x, Var cosines, Var sines) { return nn::rotaryEmbedding(x, cosines, sines, pairs); };
  };
  const auto halves = rotary(nn::RotaryPairs::halves);
  const auto interleaved = rotary(nn::RotaryPairs::interleaved);
  const std::vector<Input> quarterAndHalfTurn = {f32({1, 2, 3, 4, 5}), f32({0, -1}), f32({1, 0})};
  t.add("rotated halves", halves, quarterAndHalfTurn).gives(f32({-3, -2, 1, -4, 5}));
  t.add("rotated neighbours", interleaved, quarterAndHalfTurn).gives(f32({-2, 1, -3, -4, 5}));
  t.add("rotary", halves, {random({2, "n", 6}), random({"n", 3}), random({"n", 3})});
  t.add("too many angles", halves, {random({3}), random({2}), random({2})}).fails("cannot reshape");
}

}  // namespace

void attentionCases(Table& t) {
  weightRows(t);
  maskRows(t);
  headRows(t);
  rotaryRows(t);
}

}  // namespace dodiff::test
