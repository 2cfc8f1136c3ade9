#include "runtime/training/process_group.h"

#include <algorithm>
#include <array>
#include <exception>
#include <numeric>

#include "graph/support/fail.h"
#include "graph/tensor/convert.h"
#include "graph/tensor/random.h"

namespace dodiff {
namespace {

constexpr size_t kBucketBytes = size_t{4} << 20;
/// Copying a smaller tensor costs less than a message of its own.
constexpr size_t kLeastOwnBytes = size_t{256} << 10;

void addBuckets(std::vector<Tensor>& buckets, DType dtype, std::span<std::byte> bytes) {
  for (size_t first = 0; first < bytes.size(); first += kBucketBytes) {
    const std::span piece = bytes.subspan(first, std::min(kBucketBytes, bytes.size() - first));
    buckets.push_back(Tensor::borrowMutableBytes(dtype, {static_cast<int64_t>(piece.size() / byteSize(dtype))}, piece));
  }
}

}  // namespace

ProcessGroup::ProcessGroup(std::shared_ptr<Communicator> communicator) : communicator_(std::move(communicator)) {
  if (!communicator_) return;
  rank_ = communicator_->rank();
  rankCount_ = communicator_->rankCount();
  if (rank_ < 0 || rank_ >= rankCount_) fail("the communicator claims to be rank {} of {}", rank_, rankCount_);
}

void ProcessGroup::collectively(const std::function<void()>& action, std::span<double> numbers) {
  if (rankCount_ == 1) {
    action();
    return;
  }
  std::exception_ptr failure;
  try {
    action();
  } catch (...) {
    failure = std::current_exception();
  }
  std::vector<double> message(numbers.begin(), numbers.end());
  message.push_back(failure ? 1 : 0);
  std::array tensors = {Tensor::borrow<double>({std::ssize(message)}, message)};
  communicator_->sum(tensors);
  if (failure) std::rethrow_exception(failure);
  if (message.back() > 0) fail("another rank has failed");
  std::copy_n(message.begin(), numbers.size(), numbers.begin());
}

void ProcessGroup::allReduce(std::span<const StateSlot> slots) {
  if (rankCount_ == 1) return;
  const auto isSmall = [](const StateSlot& slot) { return slot->resident().bytes().size() < kLeastOwnBytes; };
  size_t smallBytes = 0;
  for (const StateSlot& slot : slots) smallBytes += isSmall(slot) ? slot->resident().bytes().size() : 0;
  packed_.resize(smallBytes);

  std::vector<Tensor> buckets;
  std::vector<std::span<std::byte>> homes;
  auto end = packed_.begin();
  for (const DType dtype : {DType::f64, DType::f32}) {  // The wider first, for its alignment.
    const auto begin = end;
    for (const StateSlot& slot : slots) {
      if (slot->resident().dataType() != dtype) continue;
      if (isSmall(slot)) {
        end = std::ranges::copy(homes.emplace_back(slot->beginWrite()), end).out;
      } else {
        addBuckets(buckets, dtype, slot->beginWrite());
      }
    }
    addBuckets(buckets, dtype, {begin, end});
  }
  communicator_->sum(buckets);
  for (auto next = packed_.begin(); const std::span<std::byte> home : homes) {
    next = std::ranges::copy_n(next, std::ssize(home), home.begin()).in;
  }
}

void ProcessGroup::allReduce(SparseGradient& gradient) {
  if (rankCount_ == 1) return;
  const std::vector<int64_t> ownRows(gradient.rows().begin(), gradient.rows().end());
  const Tensor ownValues = gradient.values().clone();
  gradient.clear();
  gradient.include(allGather(ownRows));
  gradient.add(ownRows, ownValues);
  sumInBuckets(gradient.values());
}

/// A communicator only sums, so each rank adds zeros in the places of the others.
std::vector<int64_t> ProcessGroup::allGather(std::span<const int64_t> own) {
  std::vector<double> counts(rankCount_);
  counts[rank_] = static_cast<double>(own.size());
  sumInBuckets(Tensor::borrow<double>({rankCount_}, counts));
  const auto startOf = [&](int rank) {
    return static_cast<int64_t>(std::reduce(counts.begin(), counts.begin() + rank));
  };
  std::vector<double> all(startOf(rankCount_));
  std::ranges::copy(own, all.begin() + startOf(rank_));
  sumInBuckets(Tensor::borrow<double>({std::ssize(all)}, all));
  return {all.begin(), all.end()};
}

void ProcessGroup::sumInBuckets(Tensor tensor) {
  std::vector<Tensor> buckets;
  addBuckets(buckets, tensor.dataType(), tensor.mutableBytes());
  communicator_->sum(buckets);
}

void ProcessGroup::broadcast(std::span<const StateSlot> slots) {
  if (rankCount_ == 1) return;
  std::vector<Tensor> buckets;
  for (const StateSlot& slot : slots) addBuckets(buckets, slot->resident().dataType(), slot->beginWrite());
  communicator_->broadcast(buckets);
}

void ProcessGroup::checkAgreement(const std::string& description) {
  if (rankCount_ == 1) return;
  const Tensor own = Tensor::scalar(RandomStream(0).fork(description).bits(0));
  const StateSlot first = makeStoredVariable(own);
  broadcast({&first, 1});
  collectively([&] {
    if (identical(first->value(), own)) return;
    fail("rank {} differs from rank 0 in its model, seed, training configuration, progress or number of examples",
         rank_);
  });
}

}  // namespace dodiff
