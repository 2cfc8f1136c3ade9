#pragma once

// An op on f16 or bf16 rounds once, at its end, however many nodes it is made of.

#include <functional>
#include <utility>

#include "graph/op_def.h"

namespace dodiff {

using Formula = std::function<Variables(const Variables& operands)>;

/// Builds `formula`. If one of its steps would compute with a half that another has rounded, it is built on f32 in
/// place of the halves, and each result is cast to the type that it would have had. So it is called with the operands
/// and then perhaps once more, and must reach halves only through them. Operands and results may be empty handles.
Variables allRoundedOnce(const Variables& operands, const Formula& formula);

/// The same for a formula with one result, which takes the operands one by one. If its parameters have the names of
/// the operands, they hide those: `roundedOnce({a, b}, [](auto& a, auto& b) { return sum(a * b); })`.
template <size_t count, class Function>
SDVariable roundedOnce(const SDVariable (&operands)[count],  // NOLINT(modernize-avoid-c-arrays): it deduces the count
                       const Function& formula) {
  const auto spread = [&]<size_t... i>(const Variables& given, std::index_sequence<i...>) {
    return Variables{formula(given[i]...)};
  };
  return allRoundedOnce({std::begin(operands), std::end(operands)},
                        [&](const Variables& given) { return spread(given, std::make_index_sequence<count>()); })[0];
}

}  // namespace dodiff
