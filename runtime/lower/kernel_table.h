#pragma once

// Which kernels there are, and the rule that chooses among them.

#include <dodiff/executable.h>

#include "runtime/epilogue/epilogue.h"
#include "runtime/kernel_support/lower_context.h"

namespace dodiff {

/// A kernel for one op. It has either `lower` or `lowerWithEpilogue`, which succeed for every node that it can run.
struct KernelDef {
  enum class Library : uint8_t { own, oneDnn, oneDnnInBf16 };
  enum class Takes : uint8_t { anyOperands, nonEmptyF32, nonEmptyF32OrF64, nonEmptyBytes };

  const OpDef* op;
  std::string_view name;
  Takes takes;
  /// Whether it supports a node with such operands. Null if it supports all.
  bool (*canRun)(const BoundNode&, const CompileOptions&) = nullptr;
  Arrays (*lower)(const LowerContext&) = nullptr;
  Arrays (*lowerWithEpilogue)(const LowerContext&, const EpilogueOps&) = nullptr;
  Library library = Library::own;
  /// Where oneDNN can run the node too: whether this kernel is clearly faster.
  bool (*beatsOneDnn)(const BoundNode&) = nullptr;
  /// For an op that has a decomposition: whether a node keeps clear of that, for this kernel.
  bool (*keepsWhole)(const Graph&, const Node&) = hasFreeSizes;
};

/// The name of the kernel for a node. Empty if only the op's `eval` can run it.
///
/// oneDNN generates code for each size, so a node with free sizes gets a kernel of ours where there is one. If it
/// depends on the sizes which that is, the name says so.
std::string_view selectKernel(const Graph& graph, const Node& node, const CompileOptions& options);

/// The kernel that is recorded on the node, for these sizes. Null if only the op's `eval` can run it.
const KernelDef* kernelOf(const BoundNode& node, const CompileOptions& options);

/// Whether the kernel that is recorded on the node can have elementwise ops fused into it.
bool takesEpilogue(const Graph& graph, const Node& node);

/// Whether the node has a kernel in the place of its decomposition.
bool hasKernel(const Graph& graph, const Node& node);

/// For a matmul or convolution: the axis of its result that the epilogue treats as the columns.
size_t columnAxisOf(const Graph& graph, const Node& anchor);

}  // namespace dodiff
