#include "tests/support/size_values.h"

#include <cctype>
#include <string_view>

namespace dodiff::test {
namespace {

/// Reads an expression from the front of its text.
class Reader {
 public:
  Reader(std::string_view text, const SizeValues& values) : rest_(text), values_(&values) {}

  Dim sum() {
    Dim total = product();
    while (take('+') || rest_.starts_with('-')) total = total + product();
    return total;
  }

 private:
  bool take(char symbol) {
    const bool isNext = rest_.starts_with(symbol);
    if (isNext) rest_.remove_prefix(1);
    return isNext;
  }

  Dim product() {
    Dim total = factor();
    while (take('*')) total = total * factor();
    return take('/') ? total / factor() : total;
  }

  Dim factor() {
    if (take('-')) return factor() * -1;
    if (take('(')) {
      const Dim inner = sum();
      take(')');
      return inner;
    }
    const std::string word(rest_.substr(0, rest_.find_first_of("+-*/)")));
    rest_.remove_prefix(word.size());
    return std::isdigit(word.at(0)) != 0 ? std::stoll(word) : values_->at(word);
  }

  std::string_view rest_;
  const SizeValues* values_;
};

}  // namespace

std::optional<int64_t> valueOf(const Dim& dim, const SizeValues& values) {
  if (dim.isNumber()) return dim.number();
  const std::string text = dim.toString();
  if (text == "?") return std::nullopt;
  return Reader(text, values).sum().number();
}

}  // namespace dodiff::test
