#include "ops/support/transform_rules.h"

#include <algorithm>

#include <dodiff/slicing.h>

#include "graph/graph.h"
#include "graph/support/lists.h"
#include "ops/support/family.h"
#include "ops/support/merge_axes.h"

namespace dodiff {

Variables rebuilt(const NodeContext& c, const Variables& operands) {
  return applyAll(*c.node().op, operands, c.attributes(), c.node().regions);
}

SDVariable tangentOrZeros(const ForwardContext& c, size_t input) {
  return c.tangent(input) ? c.tangent(input) : zerosLike(c.arg(input));
}

Variables linearForward(const ForwardContext& c) {
  Variables operands = c.args();
  for (size_t i = 0; i < operands.size(); ++i) {
    if (c.role(i) == Role::data) operands[i] = tangentOrZeros(c, i);
  }
  return rebuilt(c, operands);
}

Variables multilinearForward(const ForwardContext& c) {
  SDVariable total;
  for (size_t i = 0; i < c.inputCount(); ++i) {
    if (!c.tangent(i)) continue;
    Variables operands = c.args();
    operands[i] = c.tangent(i);
    const SDVariable term = rebuilt(c, operands)[0];
    total = total ? total + term : term;
  }
  return {total};
}

Variables batchLeadingAxes(const BatchContext& c) { return rebuilt(c, batchedOperands(c)); }

Variables batchByBroadcasting(const BatchContext& c) {
  int64_t rank = 0;
  for (size_t i = 0; i < c.inputCount(); ++i) rank = std::max(rank, c.rank(i));
  Variables operands = c.args();
  for (size_t i = 0; i < operands.size(); ++i) {
    if (c.isBatched(i) && c.rank(i) < rank) operands[i] = expandDims(operands[i], axisRange(1, 1 + rank - c.rank(i)));
  }
  return rebuilt(c, operands);
}

Variables batchAlongAxis(const BatchContext& c) {
  Attributes attributes = c.attributes();
  attributes.set("axis", batchAxis(c.attr<int64_t>("axis")));
  return applyAll(*c.node().op, batchedOperands(c), attributes);
}

BatchRule batchAlongAxesIn(size_t operand) {
  return [operand](const BatchContext& c) {
    Variables operands = batchedOperands(c);
    operands.resize(std::max(operands.size(), operand + 1));
    operands[operand] =
        operands[operand] ? batchAxes(operands[operand]) : toVariable(axisRange(1, 1 + c.rank()), c.arg());
    return rebuilt(c, operands);
  };
}

BatchRule batchImages(size_t imageCount) {
  return [imageCount](const BatchContext& c) {
    Variables operands = c.args();
    for (size_t i = 0; i < operands.size(); ++i) {
      if (i < imageCount) {
        operands[i] = mergeAxes(withBatchAxis(c.operand(i), c.size()), 0, 2);
      } else if (c.isBatched(i)) {
        return Variables{};
      } else if (c.role(i) == Role::shape) {
        operands[i] = concat({sizesOf(operands[0], 0, 1), stridedSlice(operands[i], {1}, {INT64_MAX}, {1})}, 0);
      }
    }
    const SDVariable images = rebuilt(c, operands)[0];
    const SDVariable countInExample = sizesOf(withBatchAxis(c.operand(0), c.size()), 1, 2);
    return Variables{reshape(images, concat({c.size(), countInExample, sizesOf(images, 1)}, 0))};
  };
}

SDVariable withBatchAxis(const MappedValue& x, const SDVariable& size) {
  return x.isBatched ? x.value : broadcastTo(x.value, concat({size, shape(x.value)}, 0));
}

Variables batchedOperands(const BatchContext& c) {
  Variables operands = c.args();
  for (size_t i = 0; i < operands.size(); ++i) {
    if (c.role(i) != Role::shape) operands[i] = withBatchAxis(c.operand(i), c.size());
  }
  return operands;
}

SDVariable exampleLike(const MappedValue& x) {
  return x.isBatched ? broadcastTo(scalarLike(x.value, 0), sizesOf(x.value, 1)) : x.value;
}

int64_t batchAxis(int64_t axis) { return axis < 0 ? axis : axis + 1; }

SDVariable batchAxes(const SDVariable& axes) { return axes + castTo(axes >= 0, axes.dataType()); }

SDVariable batchShape(const BatchContext& c, const SDVariable& sizes) {
  const SDVariable list = castTo(sizes, DType::i64);
  return concat({c.size(), list.rank() == 1 ? list : reshape(list, {-1})}, 0);
}

SDVariable moveAxis(const SDVariable& x, int64_t from, int64_t to) {
  if (from == to) return x;
  Sizes order = axisRange(0, x.rank());
  order.erase(order.begin() + from);
  order.insert(order.begin() + to, from);
  return permute(x, order);
}

}  // namespace dodiff
