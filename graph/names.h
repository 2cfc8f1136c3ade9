#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <absl/container/flat_hash_map.h>

namespace dodiff {

using ValueId = uint32_t;

/// The name that a weight had in the framework that exported it. Patterns and files of weights know it by that too.
struct Alias {
  std::string name;
  /// Whether the value is the transpose of the matrix that had this name.
  bool isTransposed = false;
};

/// A unique name for each value of a graph. A name that was made up gives way to one that is asked for.
class Names {
 public:
  const std::string& of(ValueId value) const { return entries_[value].name; }
  std::optional<ValueId> find(const std::string& name) const;
  /// As `suggestion`, among the names that were chosen.
  std::string suggestionFor(const std::string& name) const;
  /// False if the name was made up.
  bool isChosen(ValueId value) const { return entries_[value].chosen; }
  const std::vector<Alias>& aliasesOf(ValueId value) const { return entries_[value].aliases; }
  void setAliases(ValueId value, std::vector<Alias> aliases) { entries_[value].aliases = std::move(aliases); }

  /// Names the next value `stem`, or `stem_1` and so on if that is taken.
  void append(const std::string& stem);
  /// Forgets the values from `first` on.
  void truncate(ValueId first);
  /// Keeps `count` values. `newIds` has the new id of each, and one from `count` on for those that go.
  void renumber(std::span<const ValueId> newIds, ValueId count);
  void exchange(ValueId a, ValueId b);
  /// Throws if `choose` would.
  void checkAvailable(const std::string& name) const;
  /// Throws if the name is empty or was chosen for another value.
  void choose(ValueId value, const std::string& name);
  /// Lets a chosen name give way, as if it had been made up.
  void markMadeUp(ValueId value) { entries_[value].chosen = false; }
  /// The name that `append` would give.
  std::string unused(const std::string& stem);

 private:
  struct Entry {
    std::string name;
    bool chosen = false;
    std::vector<Alias> aliases;
  };

  std::vector<Entry> entries_;
  absl::flat_hash_map<std::string, ValueId> values_;
  absl::flat_hash_map<std::string, size_t> lastSuffix_;
};

}  // namespace dodiff
