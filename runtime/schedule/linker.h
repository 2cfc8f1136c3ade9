#pragma once

#include <map>

#include "runtime/schedule/builder.h"

namespace dodiff {

/// An output that the caller will have written over an input of the same type, as training does with weights.
struct Donation {
  size_t output;
  size_t input;
};

/// Where a value's elements lie, within a schedule.
struct LinkedArray {
  Location location;
  DType dtype = DType::f32;
  /// Its offset is part of `location`, and means nothing here.
  const Layout* layout = nullptr;
  bool isInvariant = false;
};

/// Puts fragments together. They and all layouts have to live until it has finished.
class Linker {
 public:
  explicit Linker(const CompileOptions& options) : options_(options) {}

  /// An input, a constant or a variable.
  LinkedArray add(const Buffer& buffer, DType dtype, const Layout& layout);

  /// Appends the fragment's calls, as steps of `node`, and returns its results. They hold until the next call.
  std::span<const LinkedArray> link(const Fragment& fragment, std::span<const LinkedArray> operands, const Node* node);

  /// For as long as the schedule.
  void keepAlive(std::shared_ptr<const void> owner) { schedule_.owned.push_back(std::move(owner)); }

  /// Has the results written to the caller's row-major outputs, directly where it can.
  Schedule finish(std::vector<LinkedArray> results, std::span<const Donation> donations);

 private:
  Location locationOf(const Fragment& fragment, const Array& array);
  void linkCall(const Fragment& fragment, const Call& call, const Node* node);
  LinkedArray deliver(size_t index, const LinkedArray& array);

  CompileOptions options_;
  Schedule schedule_;
  /// For a buffer, the steps that have copied it into another layout.
  std::multimap<BufferId, Step> relayouts_;
  /// For each buffer of the fragment that is being linked, once it is used.
  std::vector<std::optional<Location>> locations_;
  std::vector<LinkedArray> results_;
};

}  // namespace dodiff
