#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include <dodiff/sdvariable.h>

namespace dodiff {

struct VmapOptions {
  /// For each argument, the axis along which its examples lie. By default it is 0.
  std::vector<int64_t> inAxes = {};
  /// The axis along which the results get them.
  int64_t outAxis = 0;
};

using MappedFunction = std::function<std::vector<SDVariable>(const std::vector<SDVariable>&)>;

/// What `function` makes of each example of `xs`, stacked, and computed by ops on the whole batch. The function is
/// traced like those of <dodiff/control_flow.h>: values that it uses from outside are shared by all examples, and it
/// may take gradients with respect to them. Each example gets random draws of its own. Throws, and adds nothing, if the
/// mapped axes differ in size. Free sizes are compared before anything runs.
DODIFF_API std::vector<SDVariable> vmap(const MappedFunction& function, const std::vector<SDVariable>& xs,
                                        const VmapOptions& options = {});
DODIFF_API SDVariable vmap(const std::function<SDVariable(const SDVariable&)>& function, const SDVariable& x,
                           const VmapOptions& options = {});

}  // namespace dodiff
