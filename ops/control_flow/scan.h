#pragma once

#include "ops/control_flow/body.h"

namespace dodiff {

/// What is known about the arguments of each step of a scan.
std::vector<Value> stepArguments(const BodyParts& parts, std::vector<Value> operands);

Variables scanGradients(const GradContext& c);

}  // namespace dodiff
