#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <string>

namespace dodiff {

inline float* floats(std::byte* address) { return reinterpret_cast<float*>(address); }

/// Runs a kernel. `operands` points to the element at index 0 of each input, then of each output.
using Launch = std::function<void(std::span<std::byte* const> operands, std::byte* scratch)>;

/// Code for fixed sizes and layouts.
struct Kernel {
  Launch newLaunch() const { return instantiate ? instantiate() : launch; }

  /// For people, such as "oneDNN brg_matmul:avx2".
  std::string implementation;
  Launch launch;
  /// In the place of `launch`, for a kernel that has state. Called once for each concurrent run.
  std::function<Launch()> instantiate;
  size_t scratchBytes = 0;
  double flops = 0;
  /// Whether an output may have the address of an input that nothing reads later. If absent, none may.
  std::function<bool(size_t output, size_t input)> mayOverwrite;
  /// Whether the output is input 0 with more bytes behind it. It may then have that input's address even while the
  /// input is still needed, and only the new bytes are written.
  bool appends = false;
  /// All that decides the results, apart from the operands and their layouts. Plans share what kernels of one
  /// signature derive from the same weights. Without one, nothing is shared.
  std::function<std::string()> signature;
  /// For a kernel that packs input 0 without loss: takes that input and the output, and writes the input anew. It needs
  /// no scratch memory, and must outlive the plan.
  Launch unpack;
};

}  // namespace dodiff
