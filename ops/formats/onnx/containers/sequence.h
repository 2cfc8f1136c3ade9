#pragma once

// A graph has only tensors, so ONNX's sequences are lowered to those on import.

#include <memory>
#include <optional>
#include <stdexcept>

#include "graph/graph.h"

namespace dodiff::onnx_ops {

/// What a read throws that is sure to find no item in a sequence, or no element in an optional. It is no `Error`: in a
/// branch or a loop's body, it only means that this must not run.
class MissingElement : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// How any number of items lie in a fixed number of tensors, the *parts*.
struct ItemPacking {
  /// Each can hold what those before it can. Its value is its number of parts.
  enum class Form : uint8_t {
    stacked = 1,  ///< Items of one shape, along a new axis 0.
    ragged = 2,   ///< Items of one rank: all their elements in a vector, and their shapes as the rows of a matrix.
    mixed = 3,    ///< The same with ones behind each shape, up to a fixed width, and a vector of the ranks.
  };

  /// The first form that holds any items of that type.
  static ItemPacking of(const Type& item);
  /// The first that holds the items of both. Nothing stands for no items. Throws if their element types differ.
  static std::optional<ItemPacking> common(const std::optional<ItemPacking>& a, const std::optional<ItemPacking>& b);

  Form form;
  /// What holds for each item.
  Type item;
};

/// A list of variables for as long as its length and the positions in it are known, and else packed.
class Sequence {
 public:
  Sequence() = default;
  /// `stack`, if it is given, holds the same items along its axis 0.
  static Sequence listed(Variables items, const SDVariable& stack = {});
  static Sequence packed(Variables parts);
  /// `shapes` has a row for each item. Their rank need not be known.
  static Sequence ofOneRank(const SDVariable& elements, const SDVariable& shapes);

  /// Null unless it is a list.
  const Variables* items() const { return items_.get(); }
  /// Nothing for an empty list.
  std::optional<ItemPacking> packing() const;
  /// `packing` has to hold the items.
  Variables parts(Graph& graph, const ItemPacking& packing) const;
  /// In its own packing. It must not be an empty list.
  Variables parts() const;

  SDVariable length(Graph& graph) const;
  // A position is an integer that may count from the end. Running throws if it is out of range.
  SDVariable at(const SDVariable& position) const;
  Sequence inserted(const SDVariable& item, const SDVariable& position) const;
  Sequence erased(const SDVariable& position) const;
  Sequence followedBy(const Sequence& other) const;
  /// The same items, but only once the token has been computed.
  Sequence guardedBy(const SDVariable& token) const;

 private:
  /// The items at the places in that vector.
  Sequence selected(const SDVariable& places) const;

  /// Copies share it, since a list may be long.
  std::shared_ptr<const Variables> items_ = std::make_shared<const Variables>();
  /// A list may have them too.
  Variables parts_;
};

/// Zeros of that type, in the place of a value that is never read. Its unknown sizes are 0.
SDVariable standIn(Graph& graph, const Type& type);

/// The values, but only once the token has been computed. Unlike `guarded`, this also holds for those without elements,
/// and for their sizes.
Variables afterCheck(const Variables& values, const SDVariable& token);

/// The runs of the vector `elements` that have these starts and lengths, end to end.
SDVariable gatherRuns(const SDVariable& elements, const SDVariable& starts, const SDVariable& lengths);

/// The numbers below `count`, without `skipped`.
SDVariable placesBeside(const SDVariable& skipped, const SDVariable& count);

/// The integer, if it is known. From then on it cannot change.
std::optional<int64_t> fixedIfKnown(const SDVariable& integer);

}  // namespace dodiff::onnx_ops
