#pragma once

#include <functional>
#include <type_traits>
#include <utility>

#include "graph/op_def.h"

namespace dodiff {

/// Wraps a function of a node that returns all its results, or the only one.
template <class AnyNode, class Function>
std::function<Variables(const AnyNode&)> withAllResults(Function function) {
  // The tables hold hundreds of lambdas without captures. As pointers, they share one instance of what follows.
  if constexpr (std::is_class_v<Function> && requires { +function; }) {
    return withAllResults<AnyNode>(+function);
  } else {
    return [function = std::move(function)](const AnyNode& node) { return Variables{function(node)}; };
  }
}

}  // namespace dodiff
