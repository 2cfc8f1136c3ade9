#pragma once

#include <optional>
#include <vector>

#include <dodiff/reduce.h>
#include <dodiff/sdvariable.h>

namespace dodiff {

/// What `get` picks along one axis. Positions are integers or integer scalars; negative ones count from the end.
class DODIFF_API SDIndex {
 public:
  /// Left empty, it lies at that end of the axis.
  using Bound = std::optional<Operand>;

  static SDIndex all() { return {}; }
  /// One slice. One plan serves every value of a variable. A position that is out of range throws.
  static SDIndex point(const Operand& position, KeepDims keep = KeepDims::no);
  /// NumPy's `begin:end`. Bounds past either end are clamped.
  static SDIndex interval(const Bound& begin, const Bound& end);
  /// As in SameDiff, the stride is in the middle. It may be negative, but not 0.
  static SDIndex interval(const Bound& begin, int64_t stride, const Bound& end);
  /// The same interval, with the element at its end.
  SDIndex inclusive() const;

 private:
  friend DODIFF_API SDVariable get(const SDVariable& x, const std::vector<SDIndex>& indices);
  SDIndex() = default;
  SDVariable pick(const SDVariable& x, int64_t axis) const;

  Bound point_;
  KeepDims keep_ = KeepDims::yes;
  Bound begin_;
  Bound end_;
  int64_t stride_ = 1;
  bool isInclusive_ = false;
};

/// The part of x that the indices pick along its first axes: `get(x, {SDIndex::all(), SDIndex::point(-1)})`.
DODIFF_API SDVariable get(const SDVariable& x, const std::vector<SDIndex>& indices);
/// x with that part replaced by `values`, which broadcast to it.
DODIFF_API SDVariable put(const SDVariable& x, const std::vector<SDIndex>& indices, const Operand& values);

}  // namespace dodiff
