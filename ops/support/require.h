#pragma once

// Checks on values, such as indices and counts, for builders that would otherwise give a wrong result for bad ones.

#include <string>
#include <string_view>

#include "graph/op_def.h"

namespace dodiff {

/// The i64 `values`. Running throws the rule, with the first value that breaks it, unless the bools `hold`, which have
/// the same shape, all do. The check runs only if the result is used.
SDVariable require(const SDVariable& values, const SDVariable& hold, const std::string& rule);

/// x, whose axis has the size in that i64 vector of one element. As soon as both are known, other sizes throw the rule.
SDVariable requireSize(const SDVariable& x, int64_t axis, const SDVariable& size, const std::string& rule);

/// A token: a bool scalar that is true. Computing it throws the message unless all the bools `hold` are true too.
SDVariable assertAll(const SDVariable& hold, const std::string& message);

/// False for no token, and for one that is known and follows from no constant that can be set or fed.
bool canFail(const SDVariable& token);

/// x, but only once the token has been computed, as is its gradient. Unless the token can fail, x itself.
SDVariable guarded(const SDVariable& x, const SDVariable& token);
/// The op of `guarded`.
extern const OpDef kGuard;

/// x as i64. Throws "`what` must be integers" if it holds none.
SDVariable asIndices(std::string_view what, const SDVariable& x);
/// The same, for integers that do not count from the end. Running throws if one is negative.
SDVariable asNonNegative(std::string_view what, const SDVariable& x);

}  // namespace dodiff
