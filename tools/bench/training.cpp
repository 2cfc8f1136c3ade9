// Whole training steps: in this process, and through graph-train on one and two MPI ranks.

#include <fmt/format.h>

#include <dodiff/activations.h>
#include <dodiff/arithmetic.h>
#include <dodiff/cnn.h>
#include <dodiff/loss.h>
#include <dodiff/matmul.h>
#include <dodiff/shape.h>

#include "tools/bench/bench.h"
#include "tools/bench/job.h"

namespace dodiff::bench {
namespace {

/// A classifier of ten classes, with random examples.
struct Task {
  explicit Task(Sizes sizes) {
    data["x"] = init::normal(0, 1)(sizes, 1).castTo(DType::f32);
    data["label"] = init::uniform(0, 10)({sizes[0]}, 2).castTo(DType::i64);
    Shape shape(sizes.begin(), sizes.end());
    shape[0] = "batch";
    x = sd.placeHolder("x", DType::f32, shape);
  }

  SDVariable weights(const Sizes& sizes) {
    return sd.var(fmt::format("w{}", ++count), DType::f32, sizes, init::uniform(-0.05, 0.05));
  }

  void convolve(int64_t from, int64_t to) {
    const SDVariable w = weights({to, from, 3, 3});
    x = cnn::maxPooling2d(nn::relu(cnn::conv2d(x, w, weights({to}), {.padding = cnn::Padding::same})),
                          {.kernel = {2, 2}, .strides = {2, 2}});
  }

  /// Dense layers, and the loss.
  void finish(const Sizes& widths) {
    x = reshape(x, {-1, widths[0]});
    for (size_t i = 1; i < widths.size(); ++i) {
      x = mmul(i > 1 ? nn::relu(x) : x, weights({widths[i - 1], widths[i]}));
      x += weights({widths[i]});
    }
    sd.setLossVariables({loss::sparseSoftmaxCrossEntropy(x, sd.placeHolder("label", DType::i64, {"batch"}))});
    sd.setTrainingConfig({Adam{1e-4}});
  }

  SameDiff sd;
  TensorMap data;
  SDVariable x;
  int count = 0;
};

Task perceptron(int64_t examples, const Sizes& widths) {
  Task task({examples, widths[0]});
  task.finish(widths);
  return task;
}

Task convolutional(int64_t examples) {
  Task task({examples, 1, 28, 28});
  task.convolve(1, 32);
  task.convolve(32, 64);
  task.finish({int64_t{64} * 7 * 7, 128, 10});
  return task;
}

void timeStep(std::string_view label, Task task) {
  report(label, measure([&] { task.sd.fitBatch(task.data); }));
}

const Benchmark kSteps("train-steps", [] {
  timeStep("64-128-64-10, batch 32", perceptron(32, {64, 128, 64, 10}));
  timeStep("784-512-256-10, batch 128", perceptron(128, {784, 512, 256, 10}));
  timeStep("convolutional, batch 64", convolutional(64));
});

#ifdef DODIFF_MPIEXEC

Job convolutionalJob() {
  const Task task = convolutional(1024);
  return {task.sd, task.data};
}

/// One figure of the report of a run with one thread on each rank.
double runOnRanks(const Job& job, std::string_view figure, int ranks, int batchSize, int steps) {
  return job.run(figure, fmt::format("--distributed --threads 1 --batch-size {} --steps {}", batchSize, steps),
                 fmt::format("'{}' --allow-run-as-root --oversubscribe --mca pml ob1 --mca btl self,sm -n {}",
                             DODIFF_MPIEXEC, ranks));
}

const Benchmark kRanks("train-ranks", [] {
  const Job job = convolutionalJob();
  for (const int batchSize : {64, 256}) {
    const double one = runOnRanks(job, "step_ms", 1, batchSize, 4096 / batchSize);
    const double two = runOnRanks(job, "step_ms", 2, batchSize, 4096 / batchSize);
    report(fmt::format("batch {}: ms a step on one rank", batchSize), one);
    report("on two ranks", two);
    reportAtMost("two ranks' time over one's", two / one, 1 / 1.6);
  }
});

const Benchmark kMemory("train-memory", [] {
  const Job job = convolutionalJob();
  const double early = runOnRanks(job, "peak_memory_mb", 2, 2, 500);
  const double late = runOnRanks(job, "peak_memory_mb", 2, 2, 10000);
  report("MB of rank 0 after 500 steps", early);
  reportAtMost("the same after 10,000 steps, over that", late / early, 1.02);
});

#endif

}  // namespace
}  // namespace dodiff::bench
