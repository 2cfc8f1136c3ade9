#include "graph/names.h"

#include <algorithm>
#include <ranges>

#include "graph/support/fail.h"
#include "graph/support/suggestion.h"

namespace dodiff {

std::optional<ValueId> Names::find(const std::string& name) const {
  const auto found = values_.find(name);
  return found == values_.end() ? std::nullopt : std::optional(found->second);
}

std::string Names::suggestionFor(const std::string& name) const {
  for (const Entry& entry : entries_) {
    if (std::ranges::count(entry.aliases, name, &Alias::name) > 0)
      return fmt::format("; it is an alias of {:?}, and serves only in patterns and files of weights", entry.name);
  }
  return suggestion(name, entries_ | std::views::filter(&Entry::chosen) | std::views::transform(&Entry::name));
}

std::string Names::unused(const std::string& stem) {
  if (!values_.contains(stem)) return stem;
  for (size_t& suffix = lastSuffix_.try_emplace(stem, 1).first->second;; ++suffix) {
    std::string name = fmt::format("{}_{}", stem, suffix);
    if (!values_.contains(name)) return name;
  }
}

void Names::append(const std::string& stem) {
  const auto value = static_cast<ValueId>(entries_.size());
  const bool isFree = values_.try_emplace(stem, value).second;
  entries_.push_back({isFree ? stem : unused(stem)});
  if (!isFree) values_.emplace(entries_.back().name, value);
}

void Names::truncate(ValueId first) {
  for (; entries_.size() > first; entries_.pop_back()) values_.erase(entries_.back().name);
}

void Names::renumber(std::span<const ValueId> newIds, ValueId count) {
  std::vector<Entry> entries(count);
  for (size_t old = 0; old < newIds.size(); ++old) {
    if (newIds[old] < count) entries[newIds[old]] = std::move(entries_[old]);
  }
  entries_ = std::move(entries);
  for (auto& [name, value] : values_) value = newIds[value];
  absl::erase_if(values_, [&](const auto& named) { return named.second >= count; });
}

void Names::exchange(ValueId a, ValueId b) {
  std::swap(entries_[a], entries_[b]);
  values_[of(a)] = a;
  values_[of(b)] = b;
}

void Names::checkAvailable(const std::string& name) const {
  if (name.empty()) fail("a name cannot be empty");
  if (const std::optional<ValueId> holder = find(name); holder && isChosen(*holder)) {
    fail("the name {:?} is already in use", name);
  }
}

void Names::choose(ValueId value, const std::string& name) {
  if (of(value) != name) {
    checkAvailable(name);
    if (const std::optional<ValueId> holder = find(name)) {
      entries_[*holder].name = unused(name);
      values_[of(*holder)] = *holder;
    }
    values_.erase(of(value));
    values_[name] = value;
  }
  entries_[value].name = name;
  entries_[value].chosen = true;
}

}  // namespace dodiff
