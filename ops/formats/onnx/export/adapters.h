#pragma once

// Rows emit nodes as `kOpset` defines them, and the later opsets read those in the same way. For an earlier opset, an
// adapter undoes each change that ONNX has made to the op since then. What no adapter mends, the schemas then refuse.

#include <functional>
#include <map>

#include "ops/formats/onnx/export/rows.h"

namespace dodiff::onnx_export {

/// An ONNX node that is about to be added.
struct Call {
  const SDVariable& operator[](size_t input) const { return inputs[input]; }
  bool hasInput(size_t input) const { return input < inputs.size() && static_cast<bool>(inputs[input]); }
  bool has(std::string_view attribute) const;
  template <class T>
  const T& attr(std::string_view name) const {
    return node.attributes.get<T>(name);
  }
  void drop(std::string_view attribute);

  /// Adds a node with one output, which has the type of this one's first.
  SDVariable emit(const std::string& op, const Variables& operands, const Attributes& attributes = {}) const;
  /// Says what the op cannot do in this opset, such as "takes only constant axes".
  void refuse(std::string obstacle) { node.obstacle = std::move(obstacle); }
  /// Whether it stands for a node of a file from before that opset, and so cannot rely on what came with it.
  bool isOlderThan(int64_t opset) const;

  const Site& site;
  OnnxNode node;
  Variables inputs;
  std::vector<Type> outputs;
  /// If an adapter sets them, they take the place of the node.
  Variables results;
};

/// Changes the call, sets its results, or refuses it. What it emits or builds is adapted in turn.
using Adapter = std::function<void(Call&)>;

class Adapters {
 public:
  /// For the opsets below `since`. Of those for one op, the latest runs first, and then the one that was added first.
  void add(std::initializer_list<const char*> ops, int64_t since, const Adapter& adapter);
  void apply(Call& call) const;

 private:
  std::map<std::string, std::multimap<int64_t, Adapter, std::greater<>>> byOp_;
};

const Adapters& adapters();

// One for each file of adapters.
void addMathAdapters(Adapters& table);
void addTensorAdapters(Adapters& table);

// What several ops need.

/// Makes an attribute of a constant input, if that is given: a list of integers, or one number.
Adapter listAsAttribute(size_t input, const char* name);
Adapter numberAsAttribute(size_t input, const char* name);
/// Counts the axes in the attributes `axis` and `axes` from the first.
void axesFromStart(Call& c);
/// Computes in a type that the opset's op takes, if one of those holds all values of the first input.
void inWiderType(Call& c);

}  // namespace dodiff::onnx_export
