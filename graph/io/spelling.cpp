#include "graph/io/spelling.h"

#include <algorithm>
#include <iterator>

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>
#include <fmt/ranges.h>
#include <utf8_validity.h>

#include "graph/support/fail.h"

namespace dodiff {
namespace {

/// A size that begins with one of these is not a name.
constexpr std::string_view kNotAName = "0123456789+-.?*";
constexpr std::string_view kTypePunctuation = ",[] \t\n\v\f\r";

std::string escapeByte(char byte) { return fmt::format("%{:02X}", static_cast<unsigned char>(byte)); }

}  // namespace

std::string escape(std::string_view text, std::string_view reserved) {
  std::string escaped;
  size_t validUntil = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    if (i >= validUntil) validUntil = i + utf8_range::SpanStructurallyValid(text.substr(i));
    const bool isPlain = i < validUntil && text[i] != '%' && reserved.find(text[i]) == std::string_view::npos;
    escaped += isPlain ? std::string(1, text[i]) : escapeByte(text[i]);
  }
  return escaped;
}

std::string unescape(std::string_view text) {
  std::string plain;
  while (!text.empty()) {
    const bool isEscape =
        text.size() >= 3 && text[0] == '%' && std::ranges::all_of(text.substr(1, 2), absl::ascii_isxdigit);
    plain += isEscape ? static_cast<char>(std::stoi(std::string(text.substr(1, 2)), nullptr, 16)) : text[0];
    text.remove_prefix(isEscape ? 3 : 1);
  }
  return plain;
}

std::string TypeWriter::write(const Type& type) {
  if (!type.shape) return toString(type);
  std::vector<std::string> sizes;
  std::ranges::transform(*type.shape, std::back_inserter(sizes), [&](const Dim& size) { return write(size); });
  return fmt::format("{}[{}]", type.dtype, fmt::join(sizes, ","));
}

std::string TypeWriter::write(const Dim& size) {
  if (size.isNumber()) return size.toString();
  if (const std::optional<std::string> name = size.name()) {
    std::string text = escape(*name, kTypePunctuation);
    return kNotAName.find(text[0]) == std::string_view::npos ? text : text.replace(0, 1, escapeByte(text[0]));
  }
  const auto index = std::ranges::find(unknowns_, size) - unknowns_.begin();
  if (index == std::ssize(unknowns_)) unknowns_.push_back(size);
  return fmt::format("?{}", index + 1);
}

Type TypeReader::read(std::string_view text) {
  text = absl::StripAsciiWhitespace(text);
  const size_t open = text.find('[');
  if (open == std::string_view::npos || text.find_first_of("[]", open + 1) != text.size() - 1 || text.back() != ']') {
    fail(R"({:?} is not a type; write one such as "f32[2,3]", or "f32[]" for a scalar)", text);
  }
  const DType dtype = parseDType(absl::StripAsciiWhitespace(text.substr(0, open)));
  const std::string_view sizes = absl::StripAsciiWhitespace(text.substr(open + 1, text.size() - open - 2));
  if (sizes == "*") return {dtype, std::nullopt};
  Shape shape;
  if (sizes.empty()) return {dtype, shape};
  for (const std::string_view size : absl::StrSplit(sizes, ',')) {
    shape.push_back(readSize(absl::StripAsciiWhitespace(size)));
  }
  return {dtype, shape};
}

Dim TypeReader::readSize(std::string_view text) {
  if (text == "?") return Dim::unknown();
  if (text.starts_with('?')) return unknowns_.try_emplace(std::string(text), Dim::unknown()).first->second;
  if (int64_t count = 0; absl::SimpleAtoi(text, &count) && count >= 0) return count;
  if (text.empty() || kNotAName.find(text[0]) != std::string_view::npos) {
    fail(R"({:?} is not a size; write a count, a name such as "batch", or "?")", text);
  }
  return unescape(text);
}

}  // namespace dodiff
