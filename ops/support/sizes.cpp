#include <algorithm>

#include <dodiff/slicing.h>

#include "graph/graph.h"
#include "graph/settable.h"
#include "graph/tensor/convert.h"
#include "graph/tensor/polynomial.h"
#include "ops/support/family.h"
#include "ops/support/registry.h"

namespace dodiff {
namespace {

template <class List>
List sublist(const List& list, int64_t begin, int64_t end) {
  const auto clamped = [n = std::ssize(list)](int64_t i) { return std::clamp<int64_t>(i < 0 ? i + n : i, 0, n); };
  return {list.begin() + clamped(begin), list.begin() + std::max(clamped(begin), clamped(end))};
}

template <class List>
List chosenSizes(const NodeContext& c, const List& sizes) {
  return sublist(sizes, c.attr<int64_t>("begin"), c.attr<int64_t>("end"));
}

DTypes i64Result(const InferContext& /*c*/) { return {DType::i64}; }

const OpDef kShape{
    .name = "shape",
    .traits = {.handlesHalves = true, .zeroGradient = true, .guardsSizes = true},
    .operands = {Role::sizesOnly},
    .attributes = {{"begin", int64_t{0}}, {"end", INT64_MAX}},
    .inferTypes = i64Result,
    .inferShapes =
        [](const InferContext& c) {
          return Shapes{Shape{c.type().shape ? Dim(chosenSizes(c, c.shape()).size()) : Dim::unknown()}};
        },
    .inferElements = [](const InferContext& c) { return chosenSizes(c, c.shape()); },
    .eval =
        [](const EvalContext& c) {
          std::ranges::copy(chosenSizes(c, c.input().shape()), c.output().mutableValues<int64_t>().begin());
        },
};

const OpDef kSize{
    .name = "size",
    .traits = {.handlesHalves = true, .zeroGradient = true, .guardsSizes = true},
    .operands = {Role::sizesOnly},
    .inferTypes = i64Result,
    .inferShapes = [](const InferContext&) { return Shapes{Shape{}}; },
    .inferElements = [](const InferContext& c) { return std::vector{elementCount(c.shape())}; },
    .eval = [](const EvalContext& c) { c.output().mutableValues<int64_t>()[0] = c.input().size(); },
};

/// A vector of one element, read off an axis of that size.
std::optional<SDVariable> findAxis(const Dim& dim, const SDVariable& x) {
  Graph& graph = Graph::of(x);
  Variables sources = graph.handles(graph.inputs());
  sources.insert(sources.begin(), x);
  for (const SDVariable& source : sources) {
    const Shape dims = typeOf(source).shape.value_or(Shape{});
    const int64_t axis = std::ranges::find(dims, dim) - dims.begin();
    if (axis < std::ssize(dims)) return sizesOf(source, axis, axis + 1);
  }
  return std::nullopt;
}

/// Computes the size, as a vector of one element, from the axes of x and of the placeholders.
SDVariable computedSize(const Dim& dim, const SDVariable& x);

SDVariable computedSize(const Polynomial::Atom& atom, const SDVariable& x) {
  if (const std::optional<SDVariable> axis = findAxis(Polynomial::toDim(atom), x)) return *axis;
  if (atom.kind != Polynomial::Atom::Kind::quotient) {
    fail("neither {:?} nor a placeholder has an axis of size {}", x.name(), atom.text);
  }
  const SDVariable dividend = computedSize(atom.dividend, x);
  const SDVariable divisor = computedSize(atom.divisor, x);
  const SDVariable truncated = dividend / divisor;
  if (isNeverNegative(Polynomial::toDim(atom))) return truncated;
  const SDVariable wasRoundedUp = sign(dividend - truncated * divisor) == -sign(divisor);
  return truncated - castTo(wasRoundedUp, DType::i64);
}

SDVariable computedSize(const Dim& dim, const SDVariable& x) {
  if (dim.isNumber()) return constantBeside(x, toTensor({dim.number()}));
  if (const std::optional<SDVariable> axis = findAxis(dim, x)) return *axis;
  SDVariable total;
  for (const auto& [product, coefficient] : Polynomial::of(dim).terms) {
    SDVariable term = constantBeside(x, toTensor({coefficient}));
    for (const Polynomial::Atom& atom : product) term *= computedSize(atom, x);
    total = total ? total + term : term;
  }
  return total;
}

}  // namespace

SDVariable sizesOf(const SDVariable& x, int64_t begin, int64_t end) {
  const std::optional<Sizes> known = x.hasRank() ? toSizes(sublist(x.getShape(), begin, end)) : std::nullopt;
  if (known && (known->empty() || !sizesMayChange(x))) return constantBeside(x, toTensor(*known));
  return applyOp(kShape, {x}, {{"begin", begin}, {"end", end}});
}

SDVariable shape(const SDVariable& x) { return sizesOf(x, 0); }

SDVariable sizeAt(const SDVariable& x, int64_t axis) {
  if (x.hasRank())
    withContext([&] { return "sizeAt of " + x.name(); }, [&] { normalizeAxis(axis, x.getShape().size()); });
  return reshape(sizesOf(x, axis, axis == -1 || axis == INT64_MAX ? INT64_MAX : axis + 1), {});
}

SDVariable size(const SDVariable& x) {
  if (!typeOf(x).isConcrete() || sizesMayChange(x)) return applyOp(kSize, {x});
  return constantBeside(x, Tensor::scalar(elementCount(typeOf(x).sizes())));
}

SDVariable toVariable(const IntList& list, const SDVariable& x) {
  if (const auto* variable = std::get_if<SDVariable>(&list.content())) return *variable;
  const auto& dims = std::get<Shape>(list.content());
  if (const std::optional<Sizes> numbers = toSizes(dims)) return constantBeside(x, toTensor(*numbers));
  if (Graph& graph = Graph::of(x); std::ranges::all_of(dims, isBindable)) {
    return graph.handle(graph.addKnown({.type = {DType::i64, Shape{dims.size()}}, .elements = dims}));
  }
  Variables parts;
  for (const Dim& dim : dims) parts.push_back(computedSize(dim, x));
  return concat(parts, 0);
}

Shape knownDims(const SDVariable& list) {
  const Value& value = Graph::of(list).value(Graph::of(list).idOf(list));
  if (value.constant) return toShape(toVector<int64_t>(*value.constant));
  if (value.elements.empty()) fail("the sizes in {:?} are not known yet", list.name());
  return value.elements;
}

Sizes axisRange(int64_t begin, int64_t end) {
  Sizes axes;
  for (int64_t axis = begin; axis < end; ++axis) axes.push_back(axis);
  return axes;
}

Variables withAxes(const SDVariable& x, const Axes& axes) {
  return axes.isAll() ? Variables{x} : Variables{x, toVariable(axes, x)};
}

Axes axesOf(const BuildContext& c) { return c.inputCount() > 1 ? Axes(c.arg(1)) : Axes::all(); }

void registerSizes(OpRegistry& registry) { registry.add({&kShape, &kSize}); }

}  // namespace dodiff
