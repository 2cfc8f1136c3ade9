#pragma once

#include <functional>
#include <map>
#include <string>

#include "ops/formats/common/all_results.h"
#include "ops/formats/common/foreign_node.h"

namespace dodiff {

/// Turns a foreign node into ops. It is made from a builder of one or two operands, or from a function of the node
/// that returns a variable or a vector of them.
class Translator {
 public:
  Translator(SDVariable (*builder)(const SDVariable&));
  Translator(SDVariable (*builder)(const Operand&, const Operand&));
  template <std::invocable<const ForeignNode&> Function>
  Translator(Function function) : translate_(withAllResults<ForeignNode>(std::move(function))) {}

  /// An op on f16 or bf16 rounds once, at its end. The ops in a node's subgraph each round by themselves.
  Variables operator()(const ForeignNode& node) const;

 private:
  std::function<Variables(const ForeignNode&)> translate_;
};

/// The ops of one foreign format, by their names there.
class Translators {
 public:
  struct Row {
    /// For the manual: the name of the op that does its main work, or empty if it is made of several.
    std::string op;
    Translator translate;
  };

  /// Throws if the name is taken.
  void add(std::string_view name, std::string_view op, const Translator& translator);
  /// Null if there is none.
  const Translator* find(std::string_view name) const;
  const std::map<std::string, Row, std::less<>>& rows() const { return rows_; }

 private:
  std::map<std::string, Row, std::less<>> rows_;
};

}  // namespace dodiff
