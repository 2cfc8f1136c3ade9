#pragma once

// The vocabulary of the case table. Each family's rows are in tests/ops/<family>_cases.cpp, which is listed in
// families.cpp; checks.h says what a row is put through. `dodiff-tests "[cases]" -c arithmetic` runs one family.

#include <array>
#include <concepts>
#include <functional>
#include <optional>
#include <source_location>
#include <string>
#include <utility>
#include <vector>

#include <dodiff/sdvariable.h>

#include "tests/support/tensors.h"

namespace dodiff::test {

using Var = const SDVariable&;

inline constexpr std::array kIntegerTypes = {DType::i8, DType::i16, DType::i32, DType::i64,
                                             DType::u8, DType::u16, DType::u32, DType::u64};

/// Adds a row's ops to a graph. It is made from a function that takes one `Var` for each input, and returns a variable
/// or a vector of them.
class Builder {
 public:
  /// Or from one that takes them all at once.
  using OnList = std::function<std::vector<SDVariable>(const std::vector<SDVariable>&)>;

  explicit Builder(OnList function) : build_(std::move(function)) {}
  template <class Function>
  Builder(Function function)
      : build_([function = std::move(function)](const std::vector<SDVariable>& inputs) {
          return call(function, inputs);
        }) {}

  std::vector<SDVariable> operator()(const std::vector<SDVariable>& inputs) const { return build_(inputs); }

 private:
  template <class Function, class... Taken>
  static std::vector<SDVariable> call(const Function& function, const std::vector<SDVariable>& inputs,
                                      const Taken&... taken) {
    if constexpr (std::invocable<Function, Taken...>) {
      return {function(taken...)};
    } else {
      return call(function, inputs, taken..., inputs.at(sizeof...(taken)));
    }
  }

  OnList build_;
};

/// One input of a row: a literal tensor, or what one of the functions below returns.
/// The f32 inputs of a row are also tried as f64, f16 and bf16. All others keep their type.
struct Input {
  enum class Kind : uint8_t { fed, fedWithKnownSizes, constant };

  Input(const Tensor& value);
  Input(DType type, Shape sizes, Domain range);

  DType dtype;
  Shape shape;
  Domain domain;
  std::optional<Tensor> literal;
  Kind kind = Kind::fed;
};

/// Seeded values from the domain. A size may be a name, such as "n". Names stand for different small sizes, from 2 up,
/// and the row is also tried with sizes that are large enough for vectors and threads.
Input random(const Shape& shape, Domain domain = {});
Input random(DType dtype, const Shape& shape, Domain domain = {});
/// A constant of the graph. It is neither fed nor differentiated.
Input constant(Input input);
/// An input whose sizes the builder needs as numbers, so that they are never replaced by names.
Input withKnownSizes(Input input);

/// One row. What it expects is worked out by hand or from the mathematics, never copied from a run.
struct Case {
  enum class Outcome : uint8_t { runs, failsToBuild, failsToRun };

  /// The results, one for each that the builder returns.
  Case& gives(const Tensor& value);
  Case& gives(const std::vector<Tensor>& results);
  /// The gradient of the results' sum, for each floating-point input that is fed.
  Case& hasGradients(const std::vector<Tensor>& expected);
  /// The same, where `weights` is the gradient that arrives at the only result.
  Case& hasGradients(const Tensor& weights, const std::vector<Tensor>& expected);
  /// The results are not smooth around these inputs, so finite differences say nothing. That needs no mention if an
  /// input or a result is NaN or infinite.
  Case& atKink();
  /// The row is about the range or the bits of f32, so no other type stands in for it.
  Case& onlyInF32();
  /// The builder throws an Error whose message contains the text.
  Case& fails(const std::string& text);
  /// The builder succeeds, and running throws such an Error.
  Case& failsToRun(const std::string& text);

  /// Such as `tests/ops/math/logic_cases.cpp:12: "eq" of f32[2], f32[n]`.
  std::string describe() const;

  std::string name;
  Builder build;
  std::vector<Input> inputs;
  std::source_location place;

  std::vector<Tensor> values;
  std::vector<Tensor> incoming;
  std::vector<Tensor> gradients;
  bool isSmooth = true;
  bool takesOtherFloats = true;
  Outcome outcome = Outcome::runs;
  std::string message;
};

/// The rows of one family.
struct Table {
  /// The reference is good until the next row is added.
  Case& add(const std::string& name, const Builder& build, const std::vector<Input>& inputs,
            std::source_location place = std::source_location::current());

  std::string family;
  std::vector<Case> rows;
};

/// The tables of all families.
const std::vector<Table>& caseTables();

}  // namespace dodiff::test
