#pragma once

#include <variant>

#include "ops/formats/onnx/containers/sequence.h"

namespace dodiff::onnx_ops {

/// An optional that is empty or may be. One that is sure to hold an element is that element.
struct Optional {
  bool isEmpty() const { return std::holds_alternative<SDVariable>(element) && !std::get<SDVariable>(element); }

  /// An empty handle if there is never one.
  std::variant<SDVariable, Sequence> element;
  /// A bool scalar, if only running can tell. Where it is false, the element is a stand-in.
  SDVariable isPresent;
};

/// What a name in an ONNX graph stands for. An input that is left out is an empty handle.
using Binding = std::variant<SDVariable, Sequence, Optional>;
using Bindings = std::vector<Binding>;

/// Any binding as an optional. `isPresent` is set only if it was.
Optional asOptional(const Binding& binding);
/// A tensor or a sequence. Running throws if an optional has none.
Binding elementOf(const Binding& binding);
/// These throw "`what` is a ..." for the other kind. What is left out stays an empty handle in the first.
SDVariable tensorOf(const Binding& binding, std::string_view what);
Sequence sequenceOf(const Binding& binding, std::string_view what);

/// The same value, but only once the token has been computed.
Binding guardedBy(const Binding& binding, const SDVariable& token);

}  // namespace dodiff::onnx_ops
