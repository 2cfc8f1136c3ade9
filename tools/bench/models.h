#pragma once

#include <optional>
#include <string>

#include <dodiff/samediff.h>

namespace dodiff::bench {

/// A pretrained model that `./dev test-peers` has left in build/models. If it is not there, this says so.
std::optional<SameDiff> pretrained(const std::string& name);

/// Feeds for a BERT: one sentence of that many tokens.
TensorMap sentence(int64_t length);

}  // namespace dodiff::bench
