#include "tools/shared/series.h"

#include <iostream>

#include <fmt/ranges.h>

#include <dodiff/error.h>

#include "tools/shared/run_flags.h"

namespace dodiff::tools {
namespace {

void noteIgnored(const Feeds& feeds) {
  if (!feeds.ignored.empty()) std::cerr << fmt::format("note: the arrays {} match no input\n", feeds.ignored);
}

}  // namespace

Series::Series(const SameDiff& model, const std::vector<std::string>& inputs, const std::vector<std::string>& carried)
    : model_(model), common_(model, inputs) {
  noteIgnored(common_);
  for (const std::string& pair : carried) {
    const size_t equals = pair.find('=');
    if (equals == std::string::npos) throw Error(fmt::format("--carry needs OUTPUT=INPUT, but got {:?}", pair));
    carried_.emplace_back(pair.substr(0, equals), pair.substr(equals + 1));
  }
}

Series::Call Series::run(const std::string& file) {
  Feeds feeds(model_, {file});
  noteIgnored(feeds);
  for (const auto& entry : common_.arrays) {
    if (!feeds.unreadable.contains(entry.first)) feeds.arrays.insert(entry);
  }
  feeds.unreadable.insert(common_.unreadable.begin(), common_.unreadable.end());
  Call call;
  try {
    call.milliseconds = millisecondsOf([&] {
      if (!session_) {
        const Executable executable = model_.compile(model_.outputs(), feeds.overridden(model_));
        inputNames_ = executable.inputNames();
        session_ = executable.session(carried_);
      }
      feeds.convertFor(model_, inputNames_);
      call.results = session_->run(feeds.arrays);
    });
  } catch (const Error& error) {
    throw Error(fmt::format("{}: {}", file, error.what()));
  }
  for (const std::string& state : session_->stateNames()) {
    common_.arrays.erase(state);
    common_.unreadable.erase(state);
  }
  return call;
}

TensorMap Series::states() const {
  TensorMap states;
  for (const std::string& name : session_->stateNames()) states[name] = session_->state(name);
  return states;
}

}  // namespace dodiff::tools
