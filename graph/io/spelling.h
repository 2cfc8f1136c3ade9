#pragma once

// How names and types are spelled in the strings of a saved model.

#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "graph/tensor/type.h"

namespace dodiff {

/// Any bytes as valid UTF-8: %XX replaces "%", the `reserved` characters, and each byte that is not UTF-8.
std::string escape(std::string_view text, std::string_view reserved = {});

/// The inverse of `escape`. A "%" without two hexadecimal digits stands for itself.
std::string unescape(std::string_view text);

/// Spells the types of one file, such as "f32[batch,?1,64]". Equal unknown sizes get the same number.
class TypeWriter {
 public:
  std::string write(const Type& type);

 private:
  std::string write(const Dim& size);

  std::vector<Dim> unknowns_;
};

/// The inverse of TypeWriter. It also takes spaces around the parts, and "?" for a size that equals no other.
class TypeReader {
 public:
  Type read(std::string_view text);

 private:
  Dim readSize(std::string_view text);

  std::map<std::string, Dim, std::less<>> unknowns_;
};

}  // namespace dodiff
