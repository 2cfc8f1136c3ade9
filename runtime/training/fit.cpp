#include "runtime/training/fit.h"

#include <algorithm>
#include <numeric>

#include "graph/fail.h"
#include "graph/random.h"

namespace dodiff {
namespace {

/// A graph without placeholders has one example, so each epoch is one step.
size_t exampleCount(const std::vector<Tensor>& arrays, const std::vector<std::string>& names) {
  for (size_t i = 0; i < arrays.size(); ++i) {
    if (arrays[i].rank() == 0 || arrays[i].shape()[0] == 0) {
      fail("the array {:?} is {}, but it needs examples along axis 0", names[i], Type::of(arrays[i]));
    }
    if (arrays[i].shape()[0] != arrays[0].shape()[0]) {
      fail("the array {:?} has {} examples, but {:?} has {}", names[i], arrays[i].shape()[0], names[0],
           arrays[0].shape()[0]);
    }
  }
  return arrays.empty() ? 1 : static_cast<size_t>(arrays[0].shape()[0]);
}

/// Fisher and Yates' shuffle. Unlike std::shuffle, it gives the same order with every standard library.
void shuffle(std::vector<size_t>& items, const RandomStream& stream) {
  for (size_t left = items.size(); left > 1; --left) std::swap(items[left - 1], items[stream.bits(left) % left]);
}

/// The chosen examples. Those that lie in a row are not copied.
Tensor examplesOf(const Tensor& array, std::span<const size_t> chosen) {
  Sizes sizes = array.shape();
  const size_t width = array.bytes().size() / static_cast<size_t>(sizes[0]);
  sizes[0] = std::ssize(chosen);
  if (std::ranges::adjacent_find(chosen, [](size_t a, size_t b) { return b != a + 1; }) == chosen.end()) {
    return Tensor::borrowBytes(array.dataType(), sizes,
                               array.bytes().subspan(chosen[0] * width, chosen.size() * width));
  }
  Tensor batch = Tensor::uninitialized(array.dataType(), sizes);
  auto next = batch.mutableBytes().begin();
  for (const size_t example : chosen) next = std::ranges::copy(array.bytes().subspan(example * width, width), next).out;
  return batch;
}

std::vector<Tensor> batchOf(const std::vector<Tensor>& arrays, std::span<const size_t> chosen) {
  std::vector<Tensor> batch;
  batch.reserve(arrays.size());
  for (const Tensor& array : arrays) batch.push_back(examplesOf(array, chosen));
  return batch;
}

}  // namespace

History fitArrays(TrainingStep& step, TrainingState& state, const TensorMap& data, const TrainingConfig& config,
                  int64_t epochs, uint64_t seed) {
  if (epochs < 0) fail("cannot train for {} epochs", epochs);
  const std::vector<Tensor> arrays = step.feeds().inOrder(data);
  const auto batchSize = static_cast<size_t>(config.batchSize);
  std::vector<size_t> order(exampleCount(arrays, step.feeds().names()));
  std::iota(order.begin(), order.end(), 0);
  // A short last batch that does not fit is refused before any weight changes.
  if (const size_t rest = order.size() % batchSize; rest > 0)
    step.feeds().check(batchOf(arrays, std::span(order).last(rest)));

  History history;
  for (int64_t epoch = 0; epoch < epochs; ++epoch, ++state.epochs) {
    std::iota(order.begin(), order.end(), 0);
    if (config.shuffle) shuffle(order, RandomStream(seed).fork("epoch").fork(static_cast<uint64_t>(state.epochs)));
    double total = 0;
    for (size_t first = 0; first < order.size(); first += batchSize) {
      const std::span chosen = std::span(order).subspan(first, std::min(batchSize, order.size() - first));
      history.stepLosses.push_back(step.run(batchOf(arrays, chosen), state));
      total += history.stepLosses.back() * static_cast<double>(chosen.size());
    }
    history.epochLosses.push_back(total / static_cast<double>(order.size()));
  }
  return history;
}

}  // namespace dodiff
