#pragma once

// Small arrays as one SSA value for each element (scalar replacement of aggregates). Moving data then costs nothing: it
// only renumbers those values.

#include <map>
#include <span>
#include <string>
#include <vector>

#include "graph/graph.h"
#include "runtime/jit/expr.h"

namespace dodiff::jit {

/// The position of an op in its `ScalarGraph`, which also names its result.
using Scalar = Index;

struct ScalarOp {
  enum class Kind : uint8_t { constant, input, formula, mulAdd };

  bool computes() const { return kind >= Kind::formula; }
  auto operator<=>(const ScalarOp&) const = default;

  Kind kind = Kind::constant;
  DType dtype = DType::f32;
  /// Which input, or which formula.
  uint32_t source = 0;
  /// A constant's bits, or an element's row-major position in its input.
  uint64_t immediate = 0;
  std::array<Scalar, 3> args = {kNone, kNone, kNone};
};

struct ScalarArray {
  Layout layout() const { return Layout::rowMajor(sizes); }
  /// The elements that a view of `layout()` shows.
  ScalarArray viewed(const Layout& view) const;

  DType dtype = DType::f32;
  Sizes sizes;
  /// In row-major order.
  std::vector<Scalar> elements;
};

/// Thrown where a body has too many elements, or an op without a formula.
struct CannotUnroll {};

/// Straight-line code on scalars, in which equal ops are added once.
class ScalarGraph {
 public:
  /// The most ops, and the most elements in an array. It bounds the time to compile.
  static constexpr int64_t kMaxSize = 6000;

  /// Throws if an array of these sizes is empty or too large.
  static void checkSize(const Sizes& sizes);

  ScalarArray constant(const Tensor& tensor);
  /// The 0 in a place that nothing was put in, as in the gradient of a slice. Unlike a constant 0, which would turn -0
  /// into 0, it is never added.
  Scalar blank(DType dtype) { return intern({.kind = ScalarOp::Kind::constant, .dtype = dtype, .source = kBlank}); }
  ScalarArray input(size_t index, DType dtype, const Sizes& sizes);
  /// An elementwise op. Its operands broadcast.
  ScalarArray apply(const OpDef& op, const std::vector<ScalarArray>& operands, const Attributes& attributes = {});
  /// a * b + c
  ScalarArray mulAdd(const ScalarArray& a, const ScalarArray& b, const ScalarArray& c);

  const std::vector<ScalarOp>& ops() const { return ops_; }
  /// The result of each `apply` and `mulAdd`, in order. The ops that one of them added are alike and independent.
  const std::vector<ScalarArray>& computedArrays() const { return computed_; }

  /// Adds the instructions of an op that is no input to a program.
  Expr emit(const ScalarOp& op, std::vector<Expr> args, ProgramBuilder& builder) const;

  /// What some ops that are alike compute. Of the arguments it keeps only those that are the same constant in all.
  ScalarOp functionOf(std::span<const Scalar> alike) const;
  /// About how many instructions such a function takes.
  int64_t instructionsOf(const ScalarOp& function) const;
  /// Those of all ops that have a formula, and so are no part of a matmul's FMAs.
  int64_t elementwiseInstructions() const;

 private:
  /// In the place of a function's argument that is not constant.
  static constexpr Scalar kVariable = kNone - 1;
  static constexpr uint32_t kBlank = 1;

  Scalar intern(const ScalarOp& op);
  NodeId formulaFor(const OpDef& op, const DTypes& dtypes, const Attributes& attributes);
  /// The other operand, if the op adds a blank.
  std::optional<Scalar> withoutBlank(const ScalarOp& op) const;
  ScalarArray applyToEach(ScalarOp op, const std::vector<ScalarArray>& operands);

  std::vector<ScalarOp> ops_;
  std::map<ScalarOp, Scalar> known_;
  std::vector<ScalarArray> computed_;
  /// A node on scalars for each elementwise op, with its attributes and types.
  Graph formulas_;
  std::map<std::string, NodeId> knownFormulas_;
  mutable std::map<ScalarOp, int64_t> instructionCounts_;
};

// A body may mix 64-bit types with narrower ones, such as an i64 counter with f32 states. Its lanes then have 64 bits,
// and both halves of a lane hold a narrower value, on which instructions work as on two 32-bit lanes.

/// What a lane holds for the element at this address.
uint64_t laneBitsOf(const std::byte* element, DType dtype);
/// Between that form and what `Opcode::load` gives and `Opcode::store` takes.
Expr afterLoad(Expr loaded, DType dtype);
Expr beforeStore(Expr value, DType dtype);

}  // namespace dodiff::jit
