// Ops that move a small part of a large array, or all of it once, at the sizes of language and vision models.

#include <dodiff/dodiff.h>

#include "tools/bench/bench.h"

namespace dodiff::bench {
namespace {

void timeOutput(std::string_view label, const SameDiff& sd, const SDVariable& output, const TensorMap& feeds) {
  Call call(sd, {output}, feeds);
  report(label, measure(std::ref(call)));
  call.showProfile();
}

const Benchmark kEmbedding("embedding", [] {
  constexpr int64_t kWords = 30522;
  SameDiff sd;
  TensorMap feeds;
  const SDVariable table = randomInput(sd, feeds, "table", {kWords, 384});
  const SDVariable ids = castTo(randomInput(sd, feeds, "ids", {8, 128}, init::uniform(0, kWords - 1)), DType::i64);
  const SDVariable vectors = gather(table, ids);
  timeOutput("1,024 of 30,522 rows of 384", sd, vectors, feeds);
  timeOutput("their gradient", sd, grad(sum(square(vectors)), table), feeds);
});

const Benchmark kSteps("grad-steps", [] {
  SameDiff sd;
  TensorMap feeds;
  const SDVariable x = randomInput(sd, feeds, "x", {32, 100, 256});
  SDVariable state = stridedSlice(x, {0}, {1}, {1}, {1});
  for (int64_t t = 1; t < 100; ++t) state = tanh(state + stridedSlice(x, {t}, {t + 1}, {1}, {1}));
  timeOutput("the gradient through 100 slices of [32,100,256]", sd, grad(sum(state), x), feeds);
});

const Benchmark kPad("pad", [] {
  SameDiff sd;
  TensorMap feeds;
  const SDVariable x = randomInput(sd, feeds, "x", {8, 64, 56, 56});
  timeOutput("[8,64,56,56] with zeros", sd, nn::pad(x, {1, 1}, {1, 1}, {.axes = {2, 3}}), feeds);
  const SDVariable mirrored = nn::pad(x, {1, 1}, {1, 1}, {.mode = PadMode::reflect, .axes = {2, 3}});
  timeOutput("reflected", sd, mirrored, feeds);
  timeOutput("the gradient of that", sd, grad(sum(square(mirrored)), x), feeds);
});

const Benchmark kOrdering("ordering", [] {
  SameDiff sd;
  TensorMap feeds;
  const SDVariable logits = randomInput(sd, feeds, "logits", {8, 50257});
  timeOutput("the top 50 of [8,50257]", sd, topK(logits, 50).values, feeds);
  timeOutput("sort", sd, sort(logits).values, feeds);
  timeOutput("argmax", sd, argmax(logits, -1), feeds);
  timeOutput("cumsum", sd, cumsum(logits, -1), feeds);
  const SDVariable scores = randomInput(sd, feeds, "scores", {21, 256, 256});
  timeOutput("argmax over the channels of [21,256,256]", sd, argmax(scores, 0), feeds);
});

}  // namespace
}  // namespace dodiff::bench
