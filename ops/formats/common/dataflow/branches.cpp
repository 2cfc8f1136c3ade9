#include "ops/formats/common/dataflow/branches.h"

#include <algorithm>

#include <dodiff/control_flow.h>

#include "ops/formats/common/dataflow/lists.h"
#include "ops/support/family.h"

namespace dodiff::dataflow {
namespace {

using Side = std::function<Variables()>;

/// A list that only the other side writes to gets the shape that it has there. That side is not run for it.
Variables withListsOf(const Side& other, Variables results) {
  if (std::ranges::none_of(results, lists::isUnwritten)) return results;
  const Variables others = other();
  for (size_t i = 0; i < std::min(results.size(), others.size()); ++i) {
    results[i] = lists::shapedLike(results[i], others[i]);
  }
  return results;
}

Variables eitherSide(const SDVariable& condition, const Side& ifTrue, const Side& ifFalse) {
  return ifCond(
      condition, [&] { return withListsOf(ifFalse, ifTrue()); }, [&] { return withListsOf(ifTrue, ifFalse()); });
}

/// A binary search, so that many sides do not nest deeply.
Variables sideAmong(const SDVariable& index, size_t begin, size_t end, const std::function<Variables(size_t)>& side) {
  if (end - begin == 1) return side(begin);
  const size_t middle = (begin + end) / 2;
  return eitherSide((index >= 0) & (index < static_cast<int64_t>(middle)),
                    [&] { return sideAmong(index, begin, middle, side); },
                    [&] { return sideAmong(index, middle, end, side); });
}

}  // namespace

Variables importSwitch(const SDVariable& selector, size_t count, const std::function<Variables(size_t)>& side) {
  if (isInteger(selector.dataType())) return sideAmong(castTo(selector, DType::i64), 0, count, side);
  if (count != 2) fail("its predicate is {}, which cannot pick one of {} sides", typeOf(selector), count);
  return eitherSide(selector, [&] { return side(1); }, [&] { return side(0); });
}

}  // namespace dodiff::dataflow
