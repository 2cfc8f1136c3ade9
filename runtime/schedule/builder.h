#pragma once

#include <dodiff/executable.h>

#include "graph/tensor/binding.h"
#include "runtime/schedule/memo.h"
#include "runtime/schedule/schedule.h"

namespace dodiff {

/// Throws if there are too many.
size_t bytesOf(DType dtype, const Sizes& sizes);

/// Collects the buffers and calls of one fragment.
class FragmentBuilder {
 public:
  /// The options give the number of threads, and not 0 for the default. All arguments outlive the builder.
  FragmentBuilder(const CompileOptions& options, const Binding& binding, Memo& memo)
      : memo(&memo), options_(options), binding_(&binding) {}

  const CompileOptions& options() const { return options_; }
  /// The most that a kernel may use.
  int threads() const { return options_.threads; }
  const Binding& binding() const { return *binding_; }

  /// The operands come before all other buffers.
  Array operand(DType dtype, Layout layout, bool isInvariant);
  Array constant(const Tensor& tensor);
  /// For a constant or a `size_value`.
  Array known(const Value& value);
  Array variable(const std::shared_ptr<StoredVariable>& variable);
  /// A new buffer for a call to write, with the axes packed in any order.
  Array allocate(DType dtype, Layout layout);

  /// Whether the array stays the same until a variable changes. A call that reads only such arrays runs only then.
  bool isInvariant(const Array& array) const { return fragment_.buffers[array.buffer].isInvariant(); }

  void emit(Kernel kernel, Arrays inputs, Arrays outputs);

  /// Marks a call that copies one array into another form, so that a plan makes equal copies once.
  void shareLastCall() { fragment_.calls.back().isRelayout = true; }

  /// The array itself if it has the strides of the packed `layout`, or else a copy that has.
  Array inLayout(const Array& array, const Layout& layout);
  Array rowMajor(const Array& array) { return inLayout(array, Layout::rowMajor(array.sizes())); }
  /// Always a copy.
  Array copy(const Array& array, const Layout& layout);

  /// For as long as the fragment.
  void keepAlive(std::shared_ptr<const void> owner) { fragment_.owned.push_back(std::move(owner)); }

  std::shared_ptr<const Fragment> finish(Arrays results);

  Memo* memo;

 private:
  Array add(Buffer buffer, DType dtype, Layout layout);

  CompileOptions options_;
  const Binding* binding_;
  Fragment fragment_;
};

}  // namespace dodiff
