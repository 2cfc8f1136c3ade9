#include <dodiff/arithmetic.h>
#include <dodiff/logic.h>
#include <dodiff/shape.h>
#include <dodiff/slicing.h>

#include "tests/ops/case.h"

namespace dodiff::test {

void sizesCases(Table& t) {
  t.add("shape", shape, {random({2, 0, 3})}).gives(i64({2, 0, 3}));
  t.add("shape of a scalar", shape, {random({})}).gives(i64({0}, {}));
  t.add("size", size, {random(DType::boolean, {2, 3})}).gives(i64({}, {6}));
  t.add("sizeAt", [](Var x) { return std::vector{sizeAt(x, 0), sizeAt(x, -1), sizeAt(x, -2)}; }, {random({2, 3, 4})})
      .gives({i64({}, {2}), i64({}, {4}), i64({}, {3})});
  t.add("sizeAt a missing axis", [](Var x) { return sizeAt(x, 1); }, {random({2})})
      .fails("axis 1 is out of range for rank 1");
  t.add("sizes pass no gradient", [](Var x) { return x * castTo(size(x), x.dataType()); }, {f32({1, 5})})
      .gives(f32({2, 10}))
      .hasGradients({f32({2, 2})});

  t.add("arithmetic on sizes", [](Var x) { return (shape(x) + 1) * sizeAt(x, 0) - shape(x) / 2; }, {random({3, 4})})
      .gives(i64({11, 13}));
  t.add("a negative difference truncates", [](Var x) { return (sizeAt(x, 0) - sizeAt(x, 1)) / 2; }, {random({2, 5})})
      .gives(i64({}, {-1}));
  t.add("a size over itself", [](Var x) { return size(x) / size(x); }, {random({0})}).failsToRun("division by zero");
  t.add("a size over a negative number", [](Var x) { return size(x) / -2; }, {random({5})}).gives(i64({}, {-2}));
  t.add("sizes as a matrix", [](Var x) { return expandDims(shape(x), {1}) * shape(x); }, {random({2, 3})})
      .gives(i64({2, 2}, {4, 6, 6, 9}));
  t.add("sizes that are moved",
        [](Var x) { return reshape(x, stridedSlice(concat({shape(x), shape(x)}, 0), {1}, {3}, {1})); },
        {f32({1, 2}, {5, 6})})
      .gives(f32({2, 1}, {5, 6}));
  t.add("sizes that are chosen", [](Var x, Var first) { return where(first, shape(x), 1); },
        {random({2, 3}), constant(bools({1, 0}))})
      .gives(i64({2, 1}));
  t.add("a size that is a quotient", [](Var x) { return reshape(x, {x.getShape()[0] / 2, 2}); }, {f32({1, 2, 3, 4})})
      .gives(f32({2, 2}, {1, 2, 3, 4}));
  t.add("a negative quotient rounds down", [](Var x) { return reshape(x, {(1 - x.getShape()[0]) / 2 + 4, -1}); },
        {f32({1, 2, 3, 4})})
      .gives(f32({2, 2}, {1, 2, 3, 4}));
  t.add("a name that nothing has", [](Var x) { return reshape(x, {"other"}); }, {random({2})})
      .fails("neither \"x0\" nor a placeholder has an axis of size other");
}

}  // namespace dodiff::test
