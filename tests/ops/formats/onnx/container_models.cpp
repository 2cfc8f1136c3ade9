#include "tests/ops/formats/onnx/container_models.h"

#include <fmt/format.h>

#include "tests/support/tensors.h"

namespace dodiff::test {
namespace {

/// The sequence `all`: what `nodes` make of `first` in `count` steps. Step `i` takes it as `s` and gives it as `t`.
std::string looped(const std::string& count, const std::string& first, const std::string& nodes) {
  return fmt::format(R"(all = Loop({}, "", {}) <body = step(int64 i, bool on, s) => (bool on, t) {{ {} }}> )", count,
                     first, nodes);
}

/// `result` is `a` after the first nodes or `b` after the others.
std::string chosen(const std::string& result, const std::string& condition, const std::string& ifTrue,
                   const std::string& ifFalse) {
  return fmt::format("{} = If({}) <then_branch = yes() => (a) {{ {} }}, else_branch = no() => (b) {{ {} }}> ", result,
                     condition, ifTrue, ifFalse);
}

const std::string kStacked = "y = ConcatFromSequence<axis = 0, new_axis = 1>(all)";
const std::string kJoined = "y = ConcatFromSequence<axis = 0>(all)";
/// `pieces` are the columns of the transposed x in pairs: [[1, 3], [2, 4]] and [[5], [6]].
const std::string kPieces = "xt = Transpose(x)  pieces = SplitToSequence<axis = -1>(xt, two) ";
/// `head` is the first i + 1 rows of x.
const std::string kHead = "end = Add(i, unit)  head = Slice(x, start, end) ";

std::vector<ContainerModel> withoutLoops() {
  return {
      {"a row at a position", "y = SequenceAt(rows, k)", f64({3, 4})},
      {"columns that keep their axis",
       "xt = Transpose(x)  all = SplitToSequence<axis = 1>(xt)  y = ConcatFromSequence<axis = -2>(all)",
       f64({6, 1}, {1, 2, 3, 4, 5, 6})},
      {"a known length and a position",
       "columns = SplitToSequence<axis = 1, keepdims = 0>(x, one)  y = SequenceAt(columns, k)", f64({2, 4, 6})},
      {"pieces of two sizes", kPieces + "y = SequenceAt(pieces, k)", f64({2, 1}, {5, 6})},
      {"pieces of a size that is fed", "size = Add(k, k)  all = SplitToSequence(x, size)  y = SequenceAt(all, zero)",
       f64({2, 2}, {1, 2, 3, 4})},
      {"pieces of any number of sizes",
       "sizes = Range(zero, n, one)  xt = Transpose(x)  parts = SplitToSequence<axis = 1>(xt, sizes) "
       "all = SequenceErase(parts, k)  y = ConcatFromSequence<axis = 1>(all)",
       f64({2, 2}, {3, 5, 4, 6})},
      {"a row inserted and one erased",
       "r = SequenceAt(rows, last)  more = SequenceInsert(rows, r, k)  all = SequenceErase(more) " + kStacked,
       f64({3, 2}, {1, 2, 5, 6, 3, 4})},
      {"a piece inserted from the end",
       kPieces + "p = Neg(k)  all = SequenceInsert(pieces, xt, p)  y = ConcatFromSequence<axis = -1>(all)",
       f64({2, 6}, {1, 3, 1, 3, 5, 5, 2, 4, 2, 4, 6, 6})},
      {"ragged items stacked",
       kPieces + "p = SequenceAt(pieces, k)  q = Neg(p)  fewer = SequenceErase(pieces, zero) "
                 "all = SequenceInsert(fewer, q)  y = ConcatFromSequence<axis = -1, new_axis = 1>(all)",
       f64({2, 1, 2}, {5, -5, 6, -6})},
      {"items of several ranks",
       "total = ReduceSum<keepdims = 0>(x)  r = SequenceAt(rows, zero)  all = SequenceConstruct(total, x, r) "
       "item = SequenceAt(all, k)  other = SequenceErase(all, k)  v = SequenceAt(other, k)  y = Mul(item, v)",
       f64({3, 2}, {1, 4, 3, 8, 5, 12})},
      {"a map over rows",
       "r = SequenceAt(rows, zero)  all = SequenceMap(rows, rows, r) <body = f(p, q, w) => (z) "
       "{ m = Mul(p, q)  z = Add(m, w) }> " +
           kJoined,
       f64({2, 6, 10, 18, 26, 38})},
      {"a map over pieces", kPieces + "all = SequenceMap(pieces) <body = f(p) => (z) { z = Transpose(p) }> " + kJoined,
       f64({3, 2}, {1, 2, 3, 4, 5, 6})},
      {"a map over a list",
       "both = SequenceConstruct(x, x)  all = SequenceMap(both) <body = f(p) => (z) { z = ReduceMax(p, start) }> " +
           kJoined,
       f64({2, 2}, {5, 6, 5, 6})},
      {"lists of two lengths",
       "c = Equal(k, one) " + chosen("all", "c", "h = Neg(x)  a = SequenceConstruct(x, h)", "b = SequenceEmpty()") +
           "y = SequenceAt(all, last)",
       f64({3, 2}, {-1, -2, -3, -4, -5, -6})},
      {"an optional sequence",
       "c = Equal(k, one) " + chosen("maybe", "c", "a = Optional(rows)", "b = Optional<type = seq(double[2])>()") +
           "all = OptionalGetElement(maybe) " + kJoined,
       f64({1, 2, 3, 4, 5, 6})},
  };
}

std::vector<ContainerModel> withAppendingLoops() {
  return {
      {"rows appended",
       looped("n", "empty",
              "r = SequenceAt(rows, i)  q = Mul(r, r)  u = SequenceInsert(s, r)  t = SequenceInsert(u, q)") +
           "y = ConcatFromSequence<axis = 1, new_axis = 1>(all)",
       f64({2, 6}, {1, 1, 3, 9, 5, 25, 2, 4, 4, 16, 6, 36})},
      {"growing items appended",
       "first = SequenceConstruct(x) " + looped("two", "first", kHead + "t = SequenceInsert(s, head)") + kJoined,
       f64({6, 2}, {1, 2, 3, 4, 5, 6, 1, 2, 1, 2, 3, 4})},
      {"items of an unknown rank appended",
       looped("two", "empty",
              kHead + "v = Squeeze(head) "
                      "t = SequenceInsert(s, v)") +
           "p = SequenceAt(all, zero)  q = SequenceAt(all, k)  y = Mul(p, q)",
       f64({2, 2}, {1, 4, 3, 8})},
      {"some rows appended",
       looped("n", "empty",
              "c = Equal(i, k) " +
                  chosen("t", "c", "a = Identity(s)", "r = SequenceAt(rows, i)  b = SequenceInsert(s, r)")) +
           kStacked,
       f64({2, 2}, {1, 2, 5, 6})},
      {"products appended in two loops",
       looped("n", "empty", R"(
         t = Loop(i, "", s) <body = inner(int64 j, bool go, u) => (bool go, v) {
           p = SequenceAt(rows, i)  q = SequenceAt(rows, j)  m = Mul(p, q)  v = SequenceInsert(u, m) }>)") +
           kStacked,
       f64({3, 2}, {3, 8, 5, 12, 15, 24})},
      {"rows appended while a condition holds",
       R"(begins = Less(k, n)
         all, count = Loop("", begins, empty, k) <body = step(int64 i, bool on, s, int64 j) => (bool go, t, int64 l) {
           r = SequenceAt(rows, j)  t = SequenceInsert(s, r)  l = Add(j, one)  go = Less(l, n) }> )" +
           kJoined,
       f64({3, 4, 5, 6})},
  };
}

std::vector<ContainerModel> withCarryingLoops() {
  return {
      {"a list of one length",
       "r = SequenceAt(rows, zero)  first = SequenceConstruct(r, r) " +
           looped("n", "first",
                  "p = SequenceAt(s, zero)  q = SequenceAt(s, one)  m = Add(p, q)  t = SequenceConstruct(q, m)") +
           kJoined,
       f64({3, 6, 5, 10})},
      {"rows replaced",
       looped("two", "rows",
              "j = Add(i, one)  p = SequenceAt(s, i)  q = SequenceAt(s, j)  m = Mul(p, q) "
              "u = SequenceErase(s, j)  t = SequenceInsert(u, m, j)") +
           kStacked,
       f64({3, 2}, {1, 2, 3, 8, 15, 48})},
      {"growing items put in front", looped("two", "empty", kHead + "t = SequenceInsert(s, head, zero)") + kJoined,
       f64({3, 2}, {1, 2, 3, 4, 1, 2})},
      {"the last item read after the first step",
       looped("n", "empty",
              "r = SequenceAt(rows, i)  c = Greater(i, zero) " +
                  chosen("m", "c", "p = SequenceAt(s, last)  a = Mul(p, r)", "b = Identity(r)") +
                  "t = SequenceInsert(s, m)") +
           kStacked,
       f64({3, 2}, {1, 2, 3, 8, 15, 48})},
      {"all earlier items read",
       looped("n", "empty", R"(r = SequenceAt(rows, i)
         m = Loop(i, "", r) <body = inner(int64 j, bool go, u) => (bool go, v) { p = SequenceAt(s, j)  v = Add(u, p) }>
         t = SequenceInsert(s, m))") +
           kStacked,
       f64({3, 2}, {1, 2, 4, 6, 10, 14})},
      {"the length read while appending",
       looped("n", "empty", "l = SequenceLength(s)  r = SequenceAt(rows, l)  t = SequenceInsert(s, r)") + kJoined,
       f64({1, 2, 3, 4, 5, 6})},
      {"an optional that a step fills",
       "none = Optional<type = double[2]>() " +
           looped("n", "none",
                  "r = SequenceAt(rows, i)  c = OptionalHasElement(s) " +
                      chosen("m", "c", "p = OptionalGetElement(s)  a = Mul(p, r)", "b = Identity(r)") +
                      "t = Optional(m)") +
           "y = OptionalGetElement(all)",
       f64({15, 48})},
  };
}

}  // namespace

std::string containerModel(const std::string& nodes) {
  return R"((double[N,2] x, int64 k) => (y)
    <int64 zero = {0}, int64 one = {1}, int64 two = {2}, int64 last = {-1}, int64[1] start = {0}, int64[1] unit = {1}> {
    extents = Shape(x)  n = Gather(extents, zero)
    rows = SplitToSequence<keepdims = 0>(x)  empty = SequenceEmpty<dtype = 11>() )" +
         nodes + " }";
}

const std::vector<ContainerModel>& containerModels() {
  static const std::vector<ContainerModel> all = [] {
    std::vector<ContainerModel> models;
    for (const auto& group : {withoutLoops(), withAppendingLoops(), withCarryingLoops()}) {
      for (const auto& [name, nodes, expected] : group) models.push_back({name, containerModel(nodes), expected});
    }
    return models;
  }();
  return all;
}

}  // namespace dodiff::test
