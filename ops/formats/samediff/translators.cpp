#include "ops/formats/samediff/translators.h"

#include <algorithm>

#include <fmt/format.h>

#include <dodiff/logic.h>

#include "graph/support/fail.h"
#include "graph/tensor/convert.h"
#include "ops/formats/common/idioms.h"

namespace dodiff::nd4j {

const Translators& translators() {
  static const Translators all = [] {
    Translators table;
    addMath(table);
    addTensors(table);
    addLayers(table);
    return table;
  }();
  return all;
}

std::string argumentName(std::string_view list, size_t index) { return fmt::format("{}[{}]", list, index); }

int64_t iArg(N n, size_t index, std::optional<int64_t> fallback) {
  const std::string name = argumentName(kIntegerArguments, index);
  return fallback ? n.integer(name, *fallback) : n.attr<int64_t>(name);
}

double tArg(N n, size_t index, std::optional<double> fallback) {
  const std::string name = argumentName(kRealArguments, index);
  return fallback ? n.real(name, *fallback) : n.attr<double>(name);
}

bool bArg(N n, size_t index, std::optional<bool> fallback) {
  const std::string name = argumentName(kBoolArguments, index);
  return fallback ? n.flag(name, *fallback) : n.attr<int64_t>(name) != 0;
}

bool hasArg(N n, std::string_view list, size_t index) { return n.has(argumentName(list, index)); }

Sizes iArgs(N n, size_t first, size_t count) {
  Sizes items;
  while (items.size() < count) items.push_back(iArg(n, first + items.size()));
  return items;
}

Sizes iArgs(N n, size_t first) {
  Sizes items;
  for (size_t i = first; hasArg(n, kIntegerArguments, i); ++i) items.push_back(iArg(n, i));
  return items;
}

SDVariable listOf(N n, size_t input, size_t first) {
  const Sizes items = iArgs(n, first);
  if (!n.hasInput(input)) return n.constant(toTensor(items));
  if (!items.empty() && items != idioms::fixedIntegers(n[input])) {
    fail("its integer arguments {} differ from its input {}", toString(items), input);
  }
  return n[input];
}

Axes axesIn(N n, size_t input, Sizes otherwise) {
  const Sizes axes = n.hasInput(input) ? idioms::fixedIntegers(n[input]) : std::move(otherwise);
  return axes.empty() || axes == Sizes{INT32_MAX} ? Axes::all() : Axes(axes);
}

DType resultType(N n) { return parseDType(n.attr<std::string>(kResultType)); }

SDVariable promotedInput(N n, size_t input) { return castTo(n[input], std::max(n[input].dataType(), resultType(n))); }

}  // namespace dodiff::nd4j
