#include "runtime/training/settings.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <span>

#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>
#include <fmt/ranges.h>

#include "graph/support/fail.h"
#include "graph/support/lists.h"
#include "graph/support/suggestion.h"

// The names here are saved in files, and never change.

namespace dodiff {
namespace {

constexpr std::array<std::string_view, std::variant_size_v<Updater>> kUpdaterNames = {
    "sgd",     "nesterovs", "adam",    "adamw",    "adamax",  "nadam",
    "amsgrad", "adabelief", "adagrad", "adadelta", "rmsprop", "noop"};
constexpr std::array<std::string_view, std::variant_size_v<RateSchedule>> kScheduleNames = {
    "fixed", "exponential", "inverse", "step",          "sigmoid",       "map",
    "cycle", "poly",        "cosine",  "samediff-poly", "samediff-cycle"};
constexpr std::array<std::string_view, 2> kUnitNames = {"step", "epoch"};
constexpr std::array<std::string_view, 2> kTruthNames = {"false", "true"};

/// The value of a group's setting that is left to the configuration.
constexpr std::string_view kInherited = "inherited";
constexpr std::string_view kGroupPrefix = "groups[";

using Groups = std::vector<ParameterGroup>;
using Factors = std::map<int64_t, double>;
using Patterns = std::vector<std::string>;

/// The finite numbers from `low` up to, but not including, `high`.
struct AllowedRange {
  void check(std::string_view name, double value) const {
    if (!std::isfinite(value) || value < low || value >= high) fail("{} must be {}, not {}", name, words, value);
  }

  double low = -HUGE_VAL;
  double high = HUGE_VAL;
  std::string_view words = "a finite number";
};
constexpr AllowedRange kFromZero{0, HUGE_VAL, "a finite number of at least 0"};
constexpr AllowedRange kFromOne{1, HUGE_VAL, "at least 1"};
constexpr AllowedRange kDecay{0, 1, "at least 0 and below 1"};

struct Field {
  std::string name;
  std::variant<double*, int64_t*, bool*, Factors*, Patterns*, Updater*, RateSchedule*, ScheduleUnit*, Groups*,
               std::optional<double>*, std::optional<Updater>*>
      target;
  AllowedRange range;
};
using Fields = std::vector<Field>;

void addUpdaterFields(auto& u, Fields& fields) {
  if constexpr (requires { u.learningRate; }) fields.push_back({"updater.learningRate", &u.learningRate, kFromZero});
  if constexpr (requires { u.momentum; }) fields.push_back({"updater.momentum", &u.momentum, kDecay});
  if constexpr (requires { u.beta1; }) fields.push_back({"updater.beta1", &u.beta1, kDecay});
  if constexpr (requires { u.beta2; }) fields.push_back({"updater.beta2", &u.beta2, kDecay});
  if constexpr (requires { u.rho; }) fields.push_back({"updater.rho", &u.rho, kDecay});
  if constexpr (requires { u.decay; }) fields.push_back({"updater.decay", &u.decay, kDecay});
  if constexpr (requires { u.epsilon; }) fields.push_back({"updater.epsilon", &u.epsilon, kFromZero});
  if constexpr (requires { u.weightDecay; }) fields.push_back({"updater.weightDecay", &u.weightDecay, kFromZero});
}

template <class Curve>
void addScheduleFields(Curve& s, Fields& fields) {
  const AllowedRange gammas = std::same_as<Curve, schedule::Sigmoid> ? AllowedRange{} : kFromZero;
  const AllowedRange powers = std::same_as<Curve, schedule::SameDiffPoly> ? AllowedRange{} : kFromZero;
  if constexpr (requires { s.length; }) fields.push_back({"schedule.length", &s.length, kFromOne});
  if constexpr (requires { s.period; }) fields.push_back({"schedule.period", &s.period, kFromOne});
  if constexpr (requires { s.midpoint; }) fields.push_back({"schedule.midpoint", &s.midpoint, kFromZero});
  if constexpr (requires { s.annealingLength; })
    fields.push_back({"schedule.annealingLength", &s.annealingLength, kFromZero});
  if constexpr (requires { s.startFactor; }) fields.push_back({"schedule.startFactor", &s.startFactor, kFromZero});
  if constexpr (requires { s.finalFactor; }) fields.push_back({"schedule.finalFactor", &s.finalFactor, kFromZero});
  if constexpr (requires { s.gamma; }) fields.push_back({"schedule.gamma", &s.gamma, gammas});
  if constexpr (requires { s.power; }) fields.push_back({"schedule.power", &s.power, powers});
  if constexpr (requires { s.factors; }) fields.push_back({"schedule.factors", &s.factors, kFromZero});
}

/// Which fields there are depends on the kinds of the updater and the schedule. Those of the groups are not among them.
Fields fieldsOf(TrainingConfig& c) {
  Fields fields = {{"updater", &c.updater}};
  std::visit([&](auto& updater) { addUpdaterFields(updater, fields); }, c.updater);
  fields.push_back({"schedule", &c.schedule});
  std::visit([&](auto& curve) { addScheduleFields(curve, fields); }, c.schedule);
  fields.insert(fields.end(), {{"scheduleUnit", &c.scheduleUnit},
                               {"warmUpSteps", &c.warmUpSteps, kFromZero},
                               {"batchSize", &c.batchSize, kFromOne},
                               {"shuffle", &c.shuffle},
                               {"skipShortBatch", &c.skipShortBatch},
                               {"groupByLength", &c.groupByLength},
                               {"accumulation", &c.accumulation, {1, 1e6, "from 1 to 999999"}},
                               {"clipValue", &c.clipValue, kFromZero},
                               {"clipNorm", &c.clipNorm, kFromZero},
                               {"clipGlobalNorm", &c.clipGlobalNorm, kFromZero},
                               {"l1", &c.l1, kFromZero},
                               {"l2", &c.l2, kFromZero},
                               {"weightDecay", &c.weightDecay, kFromZero},
                               {"decayFollowsRate", &c.decayFollowsRate},
                               {"unregularized", &c.unregularized},
                               {"trainImportedLayers", &c.trainImportedLayers},
                               {"emaDecay", &c.emaDecay, kDecay},
                               {"lazyEmbeddings", &c.lazyEmbeddings},
                               {"groups", &c.groups}});
  return fields;
}

Fields fieldsOf(ParameterGroup& group) {
  Fields fields = {{"updater", &group.updater}};
  if (group.updater) std::visit([&](auto& updater) { addUpdaterFields(updater, fields); }, *group.updater);
  fields.insert(
      fields.end(),
      {{"weightDecay", &group.weightDecay, kFromZero}, {"l1", &group.l1, kFromZero}, {"l2", &group.l2, kFromZero}});
  return fields;
}

Fields allFieldsOf(TrainingConfig& config) {
  Fields fields = fieldsOf(config);
  for (ParameterGroup& group : config.groups) {
    for (Field& field : fieldsOf(group)) {
      field.name = fmt::format("{}{}].{}", kGroupPrefix, group.pattern, field.name);
      fields.push_back(std::move(field));
    }
  }
  return fields;
}

Patterns patternsOf(const Groups& groups) { return mapped(groups, std::mem_fn(&ParameterGroup::pattern)); }

/// Adds it if there is none.
ParameterGroup& groupWith(std::string_view pattern, Groups& groups) {
  const auto found = std::ranges::find(groups, pattern, &ParameterGroup::pattern);
  return found != groups.end() ? *found : groups.emplace_back(std::string(pattern));
}

std::string print(const auto& number) { return fmt::to_string(number); }
std::string print(const Updater& updater) { return std::string(kUpdaterNames.at(updater.index())); }
std::string print(const RateSchedule& curve) { return std::string(kScheduleNames.at(curve.index())); }
std::string print(ScheduleUnit unit) { return std::string(kUnitNames.at(static_cast<size_t>(unit))); }
std::string print(const Patterns& patterns) { return fmt::to_string(fmt::join(patterns, ",")); }
std::string print(const Factors& factors) {
  Patterns entries;
  for (const auto& [time, factor] : factors) entries.push_back(fmt::format("{}:{}", time, factor));
  return print(entries);
}
std::string print(const Groups& groups) { return print(patternsOf(groups)); }
template <class T>
std::string print(const std::optional<T>& value) {
  return value ? print(*value) : std::string(kInherited);
}

size_t indexOf(std::string_view name, std::span<const std::string_view> names) {
  const auto found =
      std::ranges::find_if(names, [&](std::string_view known) { return absl::EqualsIgnoreCase(known, name); });
  if (found == names.end()) fail("{:?} is none of {}{}", name, fmt::join(names, ", "), suggestion(name, names));
  return found - names.begin();
}

/// Leaves the variant as it is if it already has that kind.
template <class... Kinds>
void setKind(std::variant<Kinds...>& variant, size_t index) {
  if (variant.index() != index) variant = std::array<std::variant<Kinds...>, sizeof...(Kinds)>{Kinds{}...}.at(index);
}

void parse(std::string_view text, double& number) {
  if (!absl::SimpleAtod(text, &number)) fail("{:?} is not a number", text);
}
void parse(std::string_view text, int64_t& number) {
  if (!absl::SimpleAtoi(text, &number)) fail("{:?} is not a whole number", text);
}
void parse(std::string_view text, bool& flag) { flag = indexOf(text, kTruthNames) == 1; }
void parse(std::string_view text, Updater& updater) { setKind(updater, indexOf(text, kUpdaterNames)); }
void parse(std::string_view text, RateSchedule& curve) { setKind(curve, indexOf(text, kScheduleNames)); }
void parse(std::string_view text, ScheduleUnit& unit) { unit = static_cast<ScheduleUnit>(indexOf(text, kUnitNames)); }
void parse(std::string_view text, Patterns& patterns) { patterns = absl::StrSplit(text, ',', absl::SkipEmpty()); }
void parse(std::string_view text, Factors& factors) {
  factors.clear();
  for (const std::string_view entry : absl::StrSplit(text, ',', absl::SkipEmpty())) {
    const size_t colon = entry.find(':');
    if (colon == std::string_view::npos) fail("{:?} is not of the form TIME:FACTOR", entry);
    int64_t time = 0;
    parse(entry.substr(0, colon), time);
    parse(entry.substr(colon + 1), factors[time]);
  }
}
/// Takes a list of patterns. Groups that are there already keep their settings.
void parse(std::string_view text, Groups& groups) {
  Patterns patterns;
  parse(text, patterns);
  groups = mapped(patterns, [&](const std::string& pattern) { return groupWith(pattern, groups); });
}
template <class T>
void parse(std::string_view text, std::optional<T>& value) {
  if (absl::EqualsIgnoreCase(text, kInherited)) return value.reset();
  parse(text, value ? *value : value.emplace());
}

/// `owner` begins the message about a name that is not among the fields.
void setField(const Fields& fields, std::string_view name, std::string_view text, const std::string& owner) {
  const auto names = mapped(fields, [](const Field& field) { return std::string_view(field.name); });
  const Field& field =
      fields[withContext([&] { return owner + " no such setting"; }, [&] { return indexOf(name, names); })];
  withContext([&] { return field.name; }, [&] { std::visit([&](auto* value) { parse(text, *value); }, field.target); });
}

void setGroupField(TrainingConfig& config, std::string_view name, std::string_view text) {
  const size_t end = name.rfind("].");
  if (end == std::string_view::npos) fail("{:?} is not of the form {}PATTERN].SETTING", name, kGroupPrefix);
  ParameterGroup& group = groupWith(name.substr(kGroupPrefix.size(), end - kGroupPrefix.size()), config.groups);
  const std::string_view setting = name.substr(end + 2);
  if (!group.updater && absl::StartsWithIgnoreCase(setting, "updater")) group.updater = config.updater;
  const std::string owner = fmt::format("with the updater {}, it has", print(group.updater.value_or(config.updater)));
  withContext([&] { return name.substr(0, end + 1); }, [&] { setField(fieldsOf(group), setting, text, owner); });
}

template <class T>
void check(const Field& field, const T& value) {
  if constexpr (std::is_arithmetic_v<T>) field.range.check(field.name, static_cast<double>(value));
}
void check(const Field& field, const Factors& factors) {
  for (const auto& entry : factors) field.range.check(field.name, entry.second);
}
void check(const Field& field, const Patterns& patterns) {
  for (const std::string& pattern : patterns) {
    if (pattern.find(',') != std::string::npos) fail("{} cannot hold {:?}: write ? for a comma", field.name, pattern);
  }
}
void check(const Field& field, const std::optional<double>& value) {
  if (value) check(field, *value);
}
void check(const Field& field, const Groups& groups) {
  const Patterns patterns = patternsOf(groups);
  check(field, patterns);
  for (const std::string& pattern : patterns) {
    if (pattern.empty()) fail("a parameter group needs a pattern");
    if (std::ranges::count(patterns, pattern) > 1) fail("two parameter groups have the pattern {:?}", pattern);
  }
}

/// Prefixes of the settings that are read at run time, and so can change without compiling the step again. So can
/// the learning rates.
constexpr std::array<std::string_view, 7> kRunTimeSettings = {"emaDecay", "schedule",       "warmUpSteps",  "batchSize",
                                                              "shuffle",  "skipShortBatch", "groupByLength"};

TrainingSettings compiledSettings(const TrainingConfig& config) {
  TrainingSettings settings = toSettings(config);
  std::erase_if(settings, [](const auto& setting) {
    return setting.first.ends_with(".learningRate") ||
           std::ranges::any_of(kRunTimeSettings,
                               [&](std::string_view prefix) { return setting.first.starts_with(prefix); });
  });
  return settings;
}

}  // namespace

TrainingSettings toSettings(const TrainingConfig& config) {
  TrainingConfig copy = config;
  TrainingSettings settings;
  for (const Field& field : allFieldsOf(copy)) {
    settings.emplace_back(field.name, std::visit([](const auto* value) { return print(*value); }, field.target));
  }
  return settings;
}

TrainingConfig withSettings(TrainingConfig config, const TrainingSettings& settings) {
  for (const auto& [name, text] : settings) {
    if (absl::StartsWithIgnoreCase(name, kGroupPrefix)) {
      setGroupField(config, name, text);
    } else {
      setField(fieldsOf(config), name, text,
               fmt::format("the updater {} and the schedule {} have", print(config.updater), print(config.schedule)));
    }
  }
  return config;
}

void checkConfig(const TrainingConfig& config) {
  TrainingConfig copy = config;
  for (const Field& field : allFieldsOf(copy))
    std::visit([&](const auto* value) { check(field, *value); }, field.target);
  const auto* cycle = std::get_if<schedule::Cycle>(&config.schedule);
  if (cycle != nullptr && cycle->length - cycle->annealingLength < 2) {
    fail("a cycle of length {} with {} of annealing has no room to rise and fall", cycle->length,
         cycle->annealingLength);
  }
}

TrainingConfig storedConfig(const TrainingSettings& settings) {
  return withContext([] { return "the model's training settings"; },
                     [&] {
                       TrainingConfig config = withSettings({}, settings);
                       checkConfig(config);
                       return config;
                     });
}

std::string kindOf(const Updater& updater) { return print(updater); }

std::string kindsOf(const TrainingConfig& config) {
  std::string kinds = kindOf(config.updater);
  for (const ParameterGroup& group : config.groups) {
    if (group.updater && group.updater->index() != config.updater.index())
      kinds += fmt::format(" with {} for {:?}", kindOf(*group.updater), group.pattern);
  }
  return kinds;
}

bool compileAlike(const TrainingConfig& a, const TrainingConfig& b) {
  return compiledSettings(a) == compiledSettings(b);
}

}  // namespace dodiff
