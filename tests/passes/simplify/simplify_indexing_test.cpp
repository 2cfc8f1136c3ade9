#include "passes/simplify/simplify_indexing.h"

#include <dodiff/arithmetic.h>
#include <dodiff/indexing.h>
#include <dodiff/shape.h>
#include <dodiff/slicing.h>

#include "tests/passes/sketch.h"
#include "tests/support/matchers.h"

using namespace dodiff;
using namespace dodiff::test;

namespace {

struct Indexing : Sketch {
  std::string simplified(const Variables& outputs) const { return opsOf(after(simplifyIndexing, outputs)); }
  SDVariable columns(const Tensor& indices) { return gather(x, constant(indices), -1); }
  SDVariable spread(double base, ScatterMode mode = ScatterMode::add) {
    return scatter(broadcastTo(constant(f32({}, {base})), {20, 10}), rows, random({3, 10}), 0, mode);
  }

  SDVariable x = random({20, 10});
  SDVariable rows = input(i64({4, -1, 4}));
};

}  // namespace

TEST_CASE_METHOD(Indexing, "a gather at evenly spaced constants becomes a view", "[passes]") {
  CHECK(simplified({columns(i64({}, {-1}))}) == "slice reshape");
  CHECK(simplified({columns(i32({2, 2}, {0, 3, 6, -1}))}) == "slice reshape");
}

TEST_CASE_METHOD(Indexing, "other gathers stay", "[passes]") {
  CHECK(simplified({columns(i64({0, 1, 3}))}) == "gather");
  CHECK(simplified({columns(i64({2, 2}))}) == "gather");
  CHECK(simplified({columns(i64({-1, 0}))}) == "gather");
  CHECK(simplified({gather(x, rows)}) == "gather");

  Graph outOfRange = graph({columns(i64({9, 10}))});
  simplifyIndexing(outOfRange);
  CHECK(opsOf(outOfRange) == "gather");
}

TEST_CASE_METHOD(Indexing, "a pad of width 0 goes, but one that shifts stays", "[passes]") {
  CHECK(simplified({-nn::pad(x, {0, 0}, {0, 0})}) == "neg");
  CHECK(simplified({nn::pad(x, {0, 1}, {0, -1})}) == "pad");
}

TEST_CASE_METHOD(Indexing, "updates of zeros that are added to an array go into that array", "[passes]") {
  CHECK(simplified({spread(0) + x}) == "scatter");
  CHECK(simplified({spread(0) + spread(0) + spread(0)}) == "broadcast scatter scatter scatter");
}

TEST_CASE_METHOD(Indexing, "additions to columns of zeros become one concat", "[passes]") {
  const auto column = [&](int64_t index) {
    return scatter(broadcastTo(constant(f32({}, {0})), {20, 4}), constant(i64({}, {index})), random({20}), 1,
                   ScatterMode::add);
  };
  CHECK(simplified({column(3) + column(0) + column(-1)}) == "reshape broadcast add reshape concat");
  CHECK(simplified({column(3)}) == "broadcast scatter");

  Graph outOfRange = graph({column(0) + column(4)});
  simplifyIndexing(outOfRange);
  CHECK(countOf(outOfRange, "scatter") == 2);
}

TEST_CASE_METHOD(Indexing, "other sums of scatters stay", "[passes]") {
  CHECK(simplified({x + spread(1)}) == "broadcast scatter add");
  CHECK(simplified({x + spread(0, ScatterMode::max)}) == "broadcast scatter add");
  CHECK(simplified({random({10}) + spread(0)}) == "broadcast scatter add");
  const SDVariable needed = spread(0);
  CHECK(simplified({x + needed, needed}) == "broadcast scatter add");
}
