#pragma once

#include <stdexcept>
#include <string>
#include <utility>

#include <dodiff/export.h>

namespace dodiff {

/// What dodiff throws. The message names the place, the facts and, where there is one, the way out.
class DODIFF_API Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// What loading throws for a model with ops that dodiff lacks. The message lists them all.
class DODIFF_API UnsupportedModel : public Error {
 public:
  UnsupportedModel(const std::string& message, std::string summary) : Error(message), summary_(std::move(summary)) {}

  /// The model's inputs, outputs, parameters and ops, for people.
  const std::string& summary() const { return summary_; }

 private:
  std::string summary_;
};

/// What work throws when a `CancelScope` ends it.
class DODIFF_API Cancelled : public Error {
 public:
  using Error::Error;
};

}  // namespace dodiff
