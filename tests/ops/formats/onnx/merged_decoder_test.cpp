// A decoder in the form of Hugging Face's decoder_model_merged.onnx.

#include <catch2/generators/catch_generators.hpp>

#include <dodiff/dodiff.h>

#include "tests/ops/formats/onnx/text_model.h"
#include "tests/support/matchers.h"

using namespace dodiff;
using namespace dodiff::test;

namespace {

/// y is the sum of both caches, which hold the inputs times w.
SameDiff mergedDecoder() {
  return imported(R"((float[batch,steps] x, float[batch,source] encoded, float[batch,past] past_decoder,
                      float[batch,kept] past_encoder, bool[1] use_cache_branch)
                     => (y, present_decoder, present_encoder) <float[1] w = {2}> {
    y, present_decoder, present_encoder = If<
      then_branch = later () => (y, decoder, encoder) {
        new = Mul(x, w)  decoder = Concat<axis = 1>(past_decoder, new)
        encoder = Constant<value = float[0,1] {}>()
        both = Concat<axis = 1>(decoder, past_encoder)  y = ReduceSum<keepdims = 0>(both) },
      else_branch = first () => (y, decoder, encoder) {
        decoder = Mul(x, w)  encoder = Mul(encoded, w)
        both = Concat<axis = 1>(decoder, encoder)  y = ReduceSum<keepdims = 0>(both) }>(use_cache_branch) })");
}

TensorMap call(double token, bool usesCache) {
  return {{"x", f32({1, 1}, {token})},
          {"encoded", f32({1, 2}, {100, 200})},
          {"use_cache_branch", bools({usesCache ? 1 : 0})}};
}

}  // namespace

TEST_CASE("a merged decoder passes over dummy caches, and gives dummies", "[onnx][session]") {
  const SameDiff model = mergedDecoder();
  const auto run = [&](bool usesCache) {
    TensorMap feeds = call(1, usesCache);
    feeds["past_decoder"] = feeds["past_encoder"] = f32({1, 1}, {5});
    return model.output(feeds, model.outputs());
  };
  CHECK_THAT(run(false).at("present_decoder"), equalTo(f32({1, 1}, {2})));
  CHECK_THAT(run(true).at("present_decoder"), equalTo(f32({1, 2}, {5, 2})));
  CHECK(run(true).at("present_encoder").shape() == Sizes{0, 1});
}

TEST_CASE("a session keeps what a merged decoder computes in its first call alone", "[onnx][session]") {
  SameDiff model = mergedDecoder();
  model.setCompileOptions({.optimize = GENERATE(true, false)});
  Session session = model.compile(model.outputs()).session({{"present_*", "past_*"}});
  const auto next = [&](double token) { return session.run(call(token, session.length() > 0)).at("y").item<double>(); };
  CHECK(next(1) == 602);
  CHECK(next(2) == 606);
  CHECK(next(3) == 612);
  CHECK_THAT(session.state("past_encoder"), equalTo(f32({1, 2}, {200, 400})));
  session.truncate(1);
  CHECK(next(5) == 612);
  session.reset();
  CHECK(next(4) == 608);
}

TEST_CASE("quantized weights stay quantized in a branch", "[onnx][session]") {
  const SameDiff model = imported(R"((float[n,2] x, bool[1] flag) => (y) <int8[2,2] w = {1, 2, 3, 4}, float s = {0.5}> {
    y = If<then_branch = a () => (p) { real = DequantizeLinear(w, s)  p = MatMul(x, real) },
           else_branch = b () => (q) { q = Neg(x) }>(flag) })");
  const Executable executable = model.compile(model.outputs());
  const TensorMap feeds = {{"x", f32({1, 2}, {2, 4})}, {"flag", bools({1})}};
  CHECK_THAT(executable.run(feeds).at("y"), CloseTo(f32({1, 2}, {7, 10})));
  CHECK(std::ranges::any_of(executable.profile(feeds, 1),
                            [](const KernelProfile& kernel) { return kernel.name.starts_with("block_mmul"); }));
}

TEST_CASE("a session empties a state that the other branch carries on", "[onnx][session]") {
  const SameDiff model = imported(R"((float[n] state, bool clears) => (next) { next = If<
      then_branch = a () => (empty) { empty = Constant<value = float[0] {}>() },
      else_branch = b () => (negated) { negated = Neg(state) }>(clears) })");
  Session session = model.compile(model.outputs()).session({{"next", "state"}});
  session.run({{"state", f32({1, 2})}, {"clears", Tensor::scalar(true)}});
  CHECK(session.state("state").size() == 0);
}
