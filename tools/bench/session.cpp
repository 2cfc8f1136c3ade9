// Decoding through a session copies no cache. The caches are those of SmolLM2-135M, without its weights.

#include <fmt/format.h>

#include <dodiff/dodiff.h>

#include "tools/bench/bench.h"

namespace dodiff::bench {
namespace {

constexpr int kLayers = 30;
constexpr int64_t kKeyHeads = 3;
constexpr int64_t kQueryHeads = 9;
constexpr int64_t kFeatures = 64;
constexpr int64_t kContext = 2000;

/// Appends to each cache and, if it `attends`, reads it.
Executable decoder(bool attends) {
  SameDiff sd;
  const SDVariable rows = sd.placeHolder("rows", DType::f32, {1, kKeyHeads, "length", kFeatures});
  SDVariable queries = sd.placeHolder("queries", DType::f32, {1, kQueryHeads, 1, kFeatures});
  std::vector<SDVariable> outputs;
  for (int layer = 0; layer < kLayers; ++layer) {
    for (const char* part : {"key", "value"}) {
      const SDVariable past =
          sd.placeHolder(fmt::format("past.{}.{}", layer, part), DType::f32, {1, kKeyHeads, "past", kFeatures});
      outputs.push_back(concat({past, rows}, 2).rename(fmt::format("present.{}.{}", layer, part)));
    }
    if (attends) queries = nn::dotProductAttention(queries, outputs[outputs.size() - 2], outputs.back());
  }
  outputs.push_back(identity(queries));
  return sd.compile(outputs);
}

TensorMap feedsOf(int64_t length) {
  return {{"rows", init::normal(0, 1)({1, kKeyHeads, length, kFeatures}, 1).castTo(DType::f32)},
          {"queries", Tensor::ones(DType::f32, {1, kQueryHeads, 1, kFeatures})}};
}

Session sessionAt(const Executable& executable, int64_t context) {
  Session session = executable.session({{"present.*", "past.*"}});
  session.run(feedsOf(context));
  return session;
}

/// Each step has a new length.
Timing stepsFrom(const Executable& executable, int64_t context) {
  Session session = sessionAt(executable, context);
  const TensorMap feeds = feedsOf(1);
  std::vector<double> times(100);
  for (double& time : times) time = secondsOf([&] { session.run(feeds); });
  return quartiles(times);
}

const Benchmark kSession("session", [] {
  const Executable appending = decoder(false);
  const Timing early = stepsFrom(appending, kContext / 10);
  const Timing late = stepsFrom(appending, kContext);
  report("appending a token at 2,000 tokens of context", late);
  reportAtMost("that over the same at 200", late.median / early.median, 1.5);

  const Executable attending = decoder(true);
  report("with attention", stepsFrom(attending, kContext));
  const Session session = sessionAt(attending, kContext);
  TensorMap feeds = feedsOf(1);
  for (const std::string& name : session.stateNames()) feeds[name] = session.state(name);
  report("the same without a session, which copies the caches", measure([&] { attending.run(feeds); }));
});

}  // namespace
}  // namespace dodiff::bench
