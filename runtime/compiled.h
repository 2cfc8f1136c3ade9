#pragma once

#include <dodiff/executable.h>

#include "runtime/call_keys.h"
#include "runtime/feeds.h"
#include "runtime/program.h"

namespace dodiff {

struct Executable::Impl {
  /// `part` has just the inputs to feed and the outputs to return.
  Impl(Graph part, std::vector<std::string> outputNames, std::set<std::string> ignoredFeeds,
       const CompileOptions& options, std::shared_ptr<CallKeys> keys);

  /// Runs the program on inputs that fit, and on a new key if it takes one.
  void run(std::span<const Tensor> inputs, std::span<Tensor> outputs, Profile* profile) const;

  Feeds feeds;
  std::vector<std::string> outputNames;
  std::shared_ptr<CallKeys> keys;
  Program program;
};

}  // namespace dodiff
