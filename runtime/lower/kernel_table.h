#pragma once

// Which kernels there are, and the rule that chooses among them.

#include <dodiff/executable.h>

#include "runtime/epilogue/epilogue.h"
#include "runtime/kernel_support/lower_context.h"

namespace dodiff {

/// A kernel for one op. It has either `lower` or `lowerWithEpilogue`, which succeed for every node that it can run.
struct KernelDef {
  enum class Library : uint8_t { own, oneDnn };

  const OpDef* op;
  std::string_view name;
  /// Whether it supports a node, whose sizes are known. Null if it supports all.
  bool (*canRun)(const Graph&, const Node&, const CompileOptions&) = nullptr;
  Arrays (*lower)(const LowerContext&) = nullptr;
  Arrays (*lowerWithEpilogue)(const LowerContext&, const EpilogueOps&) = nullptr;
  Library library = Library::own;
  /// Where oneDNN can run the node too: whether this kernel is clearly faster.
  bool (*beatsOneDnn)(const Graph&, const Node&) = nullptr;
};

/// The name of the kernel for a node whose sizes are known. Empty if only the op's `eval` can run it.
std::string_view selectKernel(const Graph& graph, const Node& node, const CompileOptions& options);

/// The kernel that is recorded on the node, or null.
const KernelDef* kernelOf(const Node& node);

/// Whether there is any kernel for the op.
bool hasKernel(const OpDef& op);

/// For a matmul or convolution: the axis of its result that the epilogue treats as the columns.
size_t columnAxisOf(const Graph& graph, const Node& anchor);

}  // namespace dodiff
