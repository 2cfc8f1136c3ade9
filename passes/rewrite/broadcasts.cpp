#include "passes/rewrite/broadcasts.h"

#include <vector>

namespace dodiff {

std::optional<Shape> narrowAfterReshape(Shape narrow, const Shape& from, const Shape& to) {
  narrow.insert(narrow.begin(), from.size() - narrow.size(), 1);
  // Neighbouring axes of one kind form a run. It ends where the product of all sizes so far is `end`.
  struct Run {
    bool isRepeated;
    Dim end;
  };
  std::vector<Run> runs;
  Dim product = 1;
  for (size_t axis = 0; axis < from.size(); ++axis) {
    if (from[axis] == 1) continue;
    product = product * from[axis];
    if (!runs.empty() && runs.back().isRepeated == (narrow[axis] == 1)) runs.pop_back();
    runs.push_back({narrow[axis] == 1, product});
  }
  if (product == 0) return std::nullopt;

  Shape result;
  auto run = runs.begin();
  product = 1;
  for (const Dim& size : to) {
    result.push_back(run != runs.end() && run->isRepeated ? Dim(1) : size);
    product = product * size;
    if (run != runs.end() && run->end == product) ++run;
  }
  return run == runs.end() ? std::optional(result) : std::nullopt;
}

}  // namespace dodiff
