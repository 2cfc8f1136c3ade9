#pragma once

#include <dodiff/executable.h>

#include "runtime/feeds.h"
#include "runtime/program.h"

namespace dodiff {

struct Executable::Impl {
  /// `part` has just the inputs to feed and the outputs to return.
  Impl(Graph part, std::vector<std::string> outputNames, std::set<std::string> ignoredFeeds,
       const CompileOptions& options)
      : feeds(part, std::move(ignoredFeeds)), outputNames(std::move(outputNames)), program(std::move(part), options) {}

  Feeds feeds;
  std::vector<std::string> outputNames;
  Program program;
};

}  // namespace dodiff
