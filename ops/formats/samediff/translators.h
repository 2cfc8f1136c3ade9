#pragma once

// SameDiff's ops take their settings by position, from three lists. Each item is an attribute here, such as "iArgs[2]",
// so that the importer notices one that no translator asked for. The operand of a scalar op is its last input.

#include <optional>

#include <dodiff/int_list.h>

#include "ops/formats/common/translators.h"

namespace dodiff::nd4j {

const Translators& translators();

inline constexpr std::string_view kIntegerArguments = "iArgs";
inline constexpr std::string_view kRealArguments = "tArgs";
inline constexpr std::string_view kBoolArguments = "bArgs";
/// The attribute with the element type that the file declares for the first result. All results are cast to theirs.
inline constexpr std::string_view kResultType = "the result's type";

std::string argumentName(std::string_view list, size_t index);

using N = const ForeignNode&;

// Without a fallback, these throw if the list is too short.
int64_t iArg(N n, size_t index, std::optional<int64_t> fallback = {});
double tArg(N n, size_t index, std::optional<double> fallback = {});
bool bArg(N n, size_t index, std::optional<bool> fallback = {});
Sizes iArgs(N n, size_t first, size_t count);
/// All from `first` on.
Sizes iArgs(N n, size_t first = 0);
/// Whether the list has that item. It does not count as read.
bool hasArg(N n, std::string_view list, size_t index);
/// Integers that are that input, or the `iArgs` from `first` on. SameDiff's importers write both, which must agree.
SDVariable listOf(N n, size_t input, size_t first = 0);
/// The same as axes. None, and Java's largest integer, stand for all.
Axes axesIn(N n, size_t input, Sizes otherwise);
DType resultType(N n);
/// That input, in the result's type if that is the wider one.
SDVariable promotedInput(N n, size_t input);

// One for each file.
void addMath(Translators& table);
void addTensors(Translators& table);
void addLayers(Translators& table);

}  // namespace dodiff::nd4j
