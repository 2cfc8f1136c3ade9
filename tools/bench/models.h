#pragma once

#include <optional>
#include <string>

#include <dodiff/samediff.h>

namespace dodiff::bench {

/// A model that a command of `./dev` has left in build/models. If it is not there, this says so.
std::optional<SameDiff> prepared(const std::filesystem::path& file, std::string_view command);
/// One from `./dev test-peers`.
std::optional<SameDiff> pretrained(const std::string& name);

/// Feeds for a BERT: that many sentences of that many tokens.
TensorMap sentences(int64_t count, int64_t length);

}  // namespace dodiff::bench
