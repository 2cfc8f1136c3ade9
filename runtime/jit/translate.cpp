#include "runtime/jit/translate.h"

#include <algorithm>
#include <cstring>
#include <unordered_map>

#include "graph/support/fail.h"
#include "passes/fusion/loop_domain.h"
#include "runtime/jit/casts.h"
#include "runtime/jit/formulas.h"
#include "runtime/jit/loop.h"

namespace dodiff::jit {
namespace {

Width widthFor(bool has64Bits) { return has64Bits ? Width::bits64 : Width::bits32; }

std::vector<Access> accessesOf(std::span<const Stream> streams) {
  std::vector<Access> accesses;
  for (const Stream& stream : streams) accesses.push_back(stream.access());
  return accesses;
}

uint64_t laneBits(const Tensor& scalar) {
  if (scalar.dataType() == DType::boolean) return scalar.item<bool>() ? kAllBits : 0;
  uint64_t bits = 0;
  std::memcpy(&bits, scalar.bytes().data(), byteSize(scalar.dataType()));
  return bits;
}

/// Loads each input at its first use and writes each output as soon as it is known, so that few values are live.
class Translator {
 public:
  Translator(const Graph& body, std::span<const Stream> streams)
      : body_(body), streams_(streams), builder_(widthFor(has64BitLanes(body)), accessesOf(streams)) {}

  Program run() {
    for (const Node& node : body_.nodes()) {
      if (!node.isLeaf()) add(node);
    }
    return builder_.finish();
  }

 private:
  void add(const Node& node) {
    const bool fitsLanes = fitsAnyLanes(body_, node) || widthFor(has64BitLanes(body_, node)) == builder_.width();
    if (!canFuse(body_, node) || !fitsLanes) fail("{} cannot be part of a fused loop", body_.describe(node));
    const ValueId result = node.outputs[0];
    const Expr expr = reduceOpOf(node) ? exprOf(node.inputs[0]) : applyFormula(body_, node, argsOf(node));
    exprs_.emplace(result, expr);

    const auto output = std::ranges::find(body_.outputs(), result);
    if (output == body_.outputs().end()) return;
    const size_t operand = body_.inputs().size() + (output - body_.outputs().begin());
    builder_.write(writeFor(streams_[operand]), operand, toMemory(expr, body_.type(result).dtype));
  }

  std::vector<Expr> argsOf(const Node& node) {
    std::vector<Expr> args;
    for (const ValueId input : node.inputs) args.push_back(exprOf(input));
    return args;
  }

  Expr exprOf(ValueId value) {
    const Node& producer = body_.producer(value);
    if (!producer.isLeaf()) return exprs_.at(value);
    if (producer.is(kConstant)) return builder_.constant(laneBits(body_.value(value).constant.value()));
    const size_t operand = std::ranges::find(body_.inputs(), value) - body_.inputs().begin();
    return fromMemory(builder_.load(operand), body_.type(value).dtype);
  }

  const Graph& body_;
  std::span<const Stream> streams_;
  ProgramBuilder builder_;
  std::unordered_map<ValueId, Expr> exprs_;
};

}  // namespace

/// A reduction that keeps both the rows and the columns has nothing to combine within a block.
Opcode writeFor(const Stream& output) {
  if (output.columnStride() == 0) return Opcode::reduceRow;
  return output.reduceOp && output.rowStride() == 0 ? Opcode::accumulate : Opcode::store;
}

Program translate(const Graph& body, std::span<const Stream> streams) { return Translator(body, streams).run(); }

}  // namespace dodiff::jit
