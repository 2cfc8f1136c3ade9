#pragma once

#include <map>
#include <span>

#include <dodiff/executable.h>

#include "runtime/schedule/schedule.h"

namespace dodiff {

/// An output that the caller will have written over an input of the same type, as training does with weights.
struct Donation {
  size_t output;
  size_t input;
};

/// Collects the buffers and steps of a plan.
class ScheduleBuilder {
 public:
  /// The options give the number of threads, and not 0 for the default.
  ScheduleBuilder(const CompileOptions& options, EvalContext::RegionRunner regionRunner)
      : options_(options), regionRunner_(std::move(regionRunner)) {}

  const CompileOptions& options() const { return options_; }
  /// The most that a kernel may use.
  int threads() const { return options_.threads; }
  const EvalContext::RegionRunner& regionRunner() const { return regionRunner_; }

  Array input(size_t index, const Type& type);
  Array constant(const Tensor& tensor);
  Array variable(const std::shared_ptr<StoredVariable>& variable);
  /// A new buffer for a step to write, with the axes packed in any order.
  Array allocate(DType dtype, Layout layout);
  Array allocate(const Type& type) { return allocate(type.dtype, Layout::rowMajor(type.sizes())); }

  /// Whether the array stays the same until a variable changes. A step that reads only such arrays runs only then.
  bool isInvariant(const Array& array) const { return schedule_.buffers[array.buffer].isInvariant(); }

  void emit(Kernel kernel, Arrays inputs, Arrays outputs);
  /// The array itself if it has the strides of the packed `layout`, or else a copy that has. Equal copies are made
  /// once.
  Array inLayout(const Array& array, const Layout& layout);
  Array rowMajor(const Array& array) { return inLayout(array, Layout::rowMajor(array.sizes())); }

  /// Has the results written to the caller's row-major outputs, directly where it can.
  Schedule finish(Arrays results, std::span<const Donation> donations);

  /// The node that new steps belong to.
  const Node* node = nullptr;

 private:
  Array add(Buffer buffer, DType dtype, Layout layout);
  Array copy(const Array& array, const Layout& layout);
  bool isWholeTemporary(const Array& array) const;

  CompileOptions options_;
  EvalContext::RegionRunner regionRunner_;
  Schedule schedule_;
  /// For a buffer, the arrays in it that were copied, with their copies.
  std::multimap<BufferId, std::pair<Layout, Array>> copies_;
};

}  // namespace dodiff
