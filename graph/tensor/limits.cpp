#include "graph/tensor/limits.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <ranges>

#include <fmt/ranges.h>

#include <dodiff/limits.h>

#include "graph/support/fail.h"
#include "graph/support/machine.h"
#include "graph/tensor/type.h"

namespace dodiff {
namespace {

struct Field {
  Limit member;
  std::string_view name;
  std::string_view unit;
};

constexpr auto kFields = std::to_array<Field>({{&Limits::rank, "rank", "axes"},
                                               {&Limits::elements, "elements", "elements"},
                                               {&Limits::nodes, "nodes", "nodes"},
                                               {&Limits::nesting, "nesting", "levels"},
                                               {&Limits::expandedNodes, "expandedNodes", "nodes"},
                                               {&Limits::unpackedBytes, "unpackedBytes", "bytes"},
                                               {&Limits::memoryBytes, "memoryBytes", "bytes"}});

std::atomic_ref<int64_t> current(Limit which) {
  static constinit Limits limits;
  return std::atomic_ref(limits.*which);
}

CancelScope::Clock::time_point after(std::chrono::duration<double> timeout) {
  using Clock = CancelScope::Clock;
  constexpr std::chrono::duration<double> kForever = std::chrono::years(100);
  return Clock::now() + std::chrono::duration_cast<Clock::duration>(std::max(-kForever, std::min(kForever, timeout)));
}

}  // namespace

int64_t& Limits::operator[](std::string_view name) {
  const auto* field = std::ranges::find(kFields, name, &Field::name);
  if (field != kFields.end()) return this->*field->member;
  fail("there is no limit named {:?}; the limits are {}", name,
       fmt::join(kFields | std::views::transform(&Field::name), ", "));
}

Limits getLimits() {
  Limits limits;
  for (const Field& field : kFields) limits.*field.member = current(field.member);
  return limits;
}

void setLimits(const Limits& limits) {
  for (const Field& field : kFields) {
    if (limits.*field.member < 0) fail("the limit {} cannot be {}", field.name, limits.*field.member);
  }
  for (const Field& field : kFields) current(field.member) = limits.*field.member;
}

int64_t limit(Limit which) {
  const int64_t value = current(which).load(std::memory_order_relaxed);
  return which == &Limits::memoryBytes && value == 0 ? usableMemoryBytes() : value;
}

void checkLimit(Limit which, uint64_t count, std::string_view subject) {
  if (std::cmp_less_equal(count, limit(which))) return;
  const Field& field = *std::ranges::find(kFields, which, &Field::member);
  fail("{0} {1} {2}, over the limit of {3}; raise Limits::{4} with setLimits, or pass --limit {4}=N", subject, count,
       field.unit, limit(which), field.name);
}

int64_t checkedElementCount(std::span<const int64_t> sizes) {
  checkLimit(&Limits::rank, sizes.size(), "the shape has");
  const int64_t count = elementCount(sizes);
  // The limit also holds for an empty tensor, since a reduction or a loop may still run along its other axes.
  int64_t extent = 1;
  for (const int64_t size : sizes) extent *= std::max<int64_t>(size, 1);
  if (extent > limit(&Limits::elements)) {
    checkLimit(&Limits::elements, extent, fmt::format("the shape [{}] spans", fmt::join(sizes, ",")));
  }
  return count;
}

const CancelScope*& cancelScope() {
  thread_local const CancelScope* innermost = nullptr;
  return innermost;
}

void checkCancelled() {
  if (const CancelScope* scope = cancelScope()) scope->check();
}

CancelScope::CancelScope(std::stop_token token)
    : token_(std::move(token)), outer_(std::exchange(cancelScope(), this)) {}
CancelScope::CancelScope(Clock::time_point deadline)
    : deadline_(deadline), outer_(std::exchange(cancelScope(), this)) {}
CancelScope::CancelScope(std::chrono::duration<double> timeout) : CancelScope(after(timeout)) {}
CancelScope::~CancelScope() { cancelScope() = outer_; }

void CancelScope::check() const {
  for (const CancelScope* scope = this; scope != nullptr; scope = scope->outer_) {
    if (scope->token_.stop_requested()) throw Cancelled("the work was cancelled");
    const bool isLate = scope->deadline_ != Clock::time_point::max() && Clock::now() >= scope->deadline_;
    if (isLate) throw Cancelled("the work was stopped at its deadline");
  }
}

}  // namespace dodiff
