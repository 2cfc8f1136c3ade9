#pragma once

#include <string>
#include <vector>

#include <dodiff/array_io.h>
#include <dodiff/samediff.h>

namespace dodiff::tools {

/// The arrays that --input gives a model.
struct Feeds {
  /// Each argument is FILE.npz or NAME=FILE.npy, and a later one overrides an earlier one.
  /// An archive feeds placeholders, variables and constants. Only NAME= stands in for the result of an op,
  /// so that an archive's labels never replace a prediction of the same name.
  Feeds(const SameDiff& model, const std::vector<std::string>& arguments);

  /// The names of the arrays that are for no placeholder.
  std::vector<std::string> overridden(const SameDiff& model) const;

  /// Compiles the model's outputs for these feeds, and converts them. Throws if one that they need is missing.
  Executable compile(const SameDiff& model);
  /// Gives the arrays for these inputs their element types. Throws if that would change an integer, or if such an array
  /// could not be read.
  void convertFor(const SameDiff& model, const std::vector<std::string>& inputs);

  TensorMap arrays;
  /// The archives' arrays that name a placeholder, variable or constant, but hold strings or the like.
  SkippedArrays unreadable;
  /// The archives' other arrays.
  std::vector<std::string> ignored;

 private:
  void addArchive(const SameDiff& model, const std::string& path);
};

}  // namespace dodiff::tools
