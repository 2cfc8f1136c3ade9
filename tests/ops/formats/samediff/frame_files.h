#pragma once

// Small files with frames and TensorArrays, wired as SameDiff's ifCond, whileLoop, TensorArray and importer do it.

#include <map>
#include <string>

namespace dodiff::test {

/// The bytes of each, by a label. They have the placeholder x, an f32 matrix, and the result y.
std::map<std::string, std::string> sameDiffFrameFiles();

}  // namespace dodiff::test
