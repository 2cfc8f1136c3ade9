#pragma once

// Between the C interface's tensors and types and those of C++.

#include <memory>

#include <dodiff/sdvariable.h>

#include "runtime/c_api/handles.h"

namespace dodiff::c_api {

dodiff_type typeOf(const SDVariable& value);

/// A handle that owns the elements. They are copied only if something else, such as a variable, shares them.
std::unique_ptr<dodiff_tensor> toHandle(Tensor value);

/// The tensor of an argument, which the library cannot write.
Tensor readOnly(const dodiff_tensor* tensor, std::string_view argument);

/// The name of an item of the argument. Throws if it is null.
std::string_view nameOf(const dodiff_named_tensor& item, std::string_view argument);

/// Throws if a name stands twice.
TensorMap toTensorMap(const dodiff_named_tensor* items, size_t count, std::string_view argument);

}  // namespace dodiff::c_api
