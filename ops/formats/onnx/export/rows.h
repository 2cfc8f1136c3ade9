#pragma once

// The export table: one row for each op that has a form in standard ONNX.

#include <map>
#include <string_view>

#include <dodiff/generators.h>
#include <dodiff/indexing.h>
#include <dodiff/slicing.h>

#include "graph/support/lists.h"
#include "graph/tensor/convert.h"
#include "ops/formats/common/all_results.h"
#include "ops/formats/onnx/export/site.h"
#include "ops/support/family.h"
#include "ops/support/operands.h"
#include "ops/support/positions.h"

namespace dodiff::onnx_export {

using N = const Site&;

/// The element types that a row takes. They are those for which ONNX Runtime has CPU kernels, and f16 where it is one
/// node, which that runtime widens by itself.
class TypeSet {
 public:
  constexpr TypeSet(DType dtype) : bits_(1U << static_cast<unsigned>(dtype)) {}
  constexpr bool has(DType dtype) const { return (bits_ & TypeSet(dtype).bits_) != 0; }
  constexpr TypeSet operator+(TypeSet other) const {
    other.bits_ |= bits_;
    return other;
  }

 private:
  unsigned bits_;
};

inline constexpr TypeSet kWideFloats = TypeSet(DType::f32) + DType::f64;
inline constexpr TypeSet kFloats = kWideFloats + DType::f16;
inline constexpr TypeSet kWideIntegers = TypeSet(DType::i32) + DType::i64;
inline constexpr TypeSet kCommon = kFloats + kWideIntegers;
inline constexpr TypeSet kIntegers =
    kWideIntegers + DType::i8 + DType::i16 + DType::u8 + DType::u16 + DType::u32 + DType::u64;
inline constexpr TypeSet kNumbers = kFloats + kIntegers;
inline constexpr TypeSet kAllTypes = kNumbers + DType::boolean + DType::bf16;

/// Gives a node's results. It is made from a function that returns them all, or the only one.
class Form {
 public:
  template <std::invocable<N> Function>
  Form(Function function) : write_(withAllResults<Site>(std::move(function))) {}
  /// The ONNX op of that name, on the same operands.
  Form(const char* op);

  Variables operator()(N n) const { return write_(n); }

 private:
  std::function<Variables(N)> write_;
};

class Rows {
 public:
  /// Data of other `types` is cast to one that holds it, and the results are cast back.
  void add(std::string_view op, TypeSet types, Form form);
  bool has(const OpDef& op) const { return rows_.contains(&op); }
  /// An op from outside the registry gets its decomposition, where the sizes allow that. Throws otherwise.
  Variables translate(N n) const;

 private:
  std::map<const OpDef*, std::pair<TypeSet, Form>> rows_;
};

const Rows& rows();

// One for each file of rows.
void addCnn(Rows& rows);
void addControlFlow(Rows& rows);
void addElementwise(Rows& rows);
void addImage(Rows& rows);
void addLinalg(Rows& rows);
void addQuantization(Rows& rows);
void addRandom(Rows& rows);
void addReductions(Rows& rows);
void addTensors(Rows& rows);

/// One ONNX node for this node and some before it, if they spell out what ONNX has an op for. Else an empty handle.
SDVariable asIdiom(N n);

/// The same for a gather from a table that is dequantized in blocks.
SDVariable asGatherOfBlocks(N n);

// What several rows need.

Variables decomposed(N n);
/// `usual`, but for f64.
Form orInF64(Form usual, Form inF64);
/// Sizes, axes or bounds as ONNX wants them: as an i64 vector. An empty handle stays one.
SDVariable asList(const SDVariable& list);
/// The product of a list, as a list of one.
SDVariable productOf(const SDVariable& list);
/// The positions at which a bool vector holds.
SDVariable positionsWhere(const SDVariable& flags);

}  // namespace dodiff::onnx_export
