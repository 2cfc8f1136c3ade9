#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <variant>
#include <vector>

#include "graph/op_def.h"

namespace dodiff {

/// A graph in an attribute of a foreign node, such as a loop's body.
struct Subgraph {
  /// The types that the file declares for its parameters and results, where it does.
  std::vector<std::optional<Type>> parameters;
  std::vector<std::optional<Type>> results;
  /// Adds its nodes, on these arguments, to the graph that is being imported, and returns its results. The nodes read
  /// values of the enclosing graphs directly. It may be called many times, and declares no variable.
  std::function<Variables(const Variables&)> build;
};

using Strings = std::vector<std::string>;
using ForeignAttribute =
    std::variant<int64_t, double, std::string, Tensor, Subgraph, Sizes, std::vector<double>, Strings>;
using ForeignAttributes = std::map<std::string, ForeignAttribute, std::less<>>;

/// A node of another framework's graph, whose inputs are already imported. Its errors need not name it.
class ForeignNode {
 public:
  ForeignNode(Graph& graph, int64_t version, Variables inputs, std::vector<bool> wanted, ForeignAttributes attributes);

  /// The same node on other inputs. What is read from the copy does not count as read here.
  ForeignNode withInputs(Variables inputs) const;

  /// The version of the op set that the file uses.
  int64_t version() const { return version_; }

  /// One that was left out is an empty handle. They all count as read.
  const Variables& inputs() const;
  size_t inputCount() const { return inputs_.size(); }
  bool hasInput(size_t index) const { return index < inputs_.size() && inputs_[index]; }
  /// Throws if it was left out.
  const SDVariable& operator[](size_t index) const;
  /// An empty handle if it was left out.
  SDVariable optional(size_t index) const { return hasInput(index) ? (*this)[index] : SDVariable(); }
  /// For integers that were an attribute and are an input in later versions. An empty handle if they are neither.
  SDVariable inputOrAttribute(size_t index, std::string_view name) const;

  size_t outputCount() const { return wanted_.size(); }
  /// False for an output that the file leaves out. It may be left off the results, or be an empty handle.
  bool wants(size_t output) const { return output < wanted_.size() && wanted_[output]; }

  bool has(std::string_view name) const { return attributes_.contains(name); }
  bool hasSubgraph() const;
  /// T is one of the kinds of `ForeignAttribute`. Throws if the attribute is missing or of another kind.
  template <class T>
  const T& attr(std::string_view name) const {
    const T* value = std::get_if<T>(&find(name));
    if (value == nullptr) refuseKind(name);
    return *value;
  }
  int64_t integer(std::string_view name, int64_t fallback) const { return has(name) ? attr<int64_t>(name) : fallback; }
  bool flag(std::string_view name, bool fallback = false) const { return integer(name, fallback ? 1 : 0) != 0; }
  double real(std::string_view name, double fallback) const { return has(name) ? attr<double>(name) : fallback; }
  std::string text(std::string_view name, const std::string& fallback) const;
  Sizes integers(std::string_view name, const Sizes& fallback = {}) const;
  /// What a text attribute stands for. The first choice is the default. Throws, listing them, for any other text.
  template <class T>
  T choice(std::string_view name, std::initializer_list<std::pair<std::string, T>> choices) const {
    Strings names;
    for (const auto& entry : choices) names.push_back(entry.first);
    return choices.begin()[indexAmong(name, names)].second;
  }

  /// Lets an attribute or an input count as read, if the node has it. Only for one that changes no result.
  void ignore(std::string_view name) const;
  void ignoreInput(size_t index) const;
  /// Throws if no translator has asked for some input, or for an attribute other than those that change nothing.
  void checkAllWasRead(const std::function<bool(std::string_view)>& changesNothing) const;

  Graph& graph() const { return *graph_; }
  SDVariable constant(const Tensor& tensor) const;

 private:
  friend class Translator;

  const ForeignAttribute& find(std::string_view name) const;
  [[noreturn]] static void refuseKind(std::string_view name);
  size_t indexAmong(std::string_view name, const Strings& choices) const;

  Graph* graph_;
  int64_t version_;
  Variables inputs_;
  std::vector<bool> wanted_;
  ForeignAttributes attributes_;
  mutable std::vector<bool> readInputs_;
  mutable std::set<std::string, std::less<>> readAttributes_;
};

}  // namespace dodiff
