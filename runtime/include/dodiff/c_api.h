#pragma once

// The C interface, for C99 and for any language that can call C. Later releases keep every function, constant and
// struct as it is here.
//
// A function that fails returns the reason, leaves a message for `dodiff_last_error`, and hands out nothing. No pointer
// may be null unless it says so here, or is an array of no items. Strings end in a null and are UTF-8. A call keeps no
// argument, except that a tensor keeps the memory that it was made of.
//
// Each handle goes to `dodiff_release` once, in any order: it keeps alive what it needs. Threads may share whatever a
// function takes as const, as long as none changes it meanwhile.

#include <stddef.h>
#include <stdint.h>

#include <dodiff/export.h>

#ifdef __cplusplus
extern "C" {
#endif
// NOLINTBEGIN(readability-identifier-naming, modernize-avoid-c-arrays, performance-enum-size): it is C

/// \name Errors and handles
/// @{

typedef int32_t dodiff_status;
enum {
  DODIFF_OK = 0,
  /// A null pointer, a handle of another kind, or a constant that is not defined here.
  DODIFF_INVALID_ARGUMENT = 1,
  /// Any other fault, such as a damaged file, an unknown name, a feed of the wrong shape or a lack of memory.
  DODIFF_ERROR = 2,
  /// The model has ops that dodiff lacks.
  DODIFF_UNSUPPORTED = 3,
  DODIFF_CANCELLED = 4
};

/// Such as "0.1.0".
DODIFF_API const char* dodiff_version(void);
/// The message of this thread's last failure, or "". It is valid until the thread's next failure.
DODIFF_API const char* dodiff_last_error(void);
/// Frees a handle of any kind. Null is ignored.
DODIFF_API dodiff_status dodiff_release(void* handle);

/// @}
/// \name Cancelling
/// A call that takes a `dodiff_cancel`, which may be null, ends with `DODIFF_CANCELLED` once that has fired. It stays
/// fired. A session keeps its states then, and training keeps the steps that it has finished.
/// @{

typedef struct dodiff_cancel dodiff_cancel;

/// It fires on request, or that many seconds from now. 0 stands for no time limit.
DODIFF_API dodiff_status dodiff_cancel_create(double seconds, dodiff_cancel** cancel);
/// For any thread.
DODIFF_API dodiff_status dodiff_cancel_request(const dodiff_cancel* cancel);

/// @}
/// \name Tensors
/// A tensor is a dense array in row-major order. None of these functions copies elements.
/// @{

typedef struct dodiff_tensor dodiff_tensor;
/// From <dlpack/dlpack.h> 1.0 or later.
struct DLManagedTensorVersioned;

enum {
  /// One byte, which is 0 or 1.
  DODIFF_BOOL = 1,
  DODIFF_I8 = 2,
  DODIFF_I16 = 3,
  DODIFF_I32 = 4,
  DODIFF_I64 = 5,
  DODIFF_U8 = 6,
  DODIFF_U16 = 7,
  DODIFF_U32 = 8,
  DODIFF_U64 = 9,
  DODIFF_F16 = 10,
  DODIFF_BF16 = 11,
  DODIFF_F32 = 12,
  DODIFF_F64 = 13
};
enum { DODIFF_MAX_RANK = 32 };

/// Such as `{DODIFF_F32, 2, {8, 64}}`. For a value of a model, -1 stands for a size or a rank that depends on the
/// feeds.
typedef struct dodiff_type {
  int32_t element;
  int32_t rank;
  int64_t sizes[DODIFF_MAX_RANK];
} dodiff_type;

typedef struct dodiff_named_tensor {
  const char* name;
  dodiff_tensor* tensor;
} dodiff_named_tensor;

/// Uses the caller's memory, which has to be aligned for its elements, to have exactly their size, and to outlive the
/// tensor and its exports. It is written only if the tensor is given as an output.
DODIFF_API dodiff_status dodiff_tensor_wrap(const dodiff_type* type, void* data, size_t bytes, dodiff_tensor** tensor);
/// Gives the type and the elements, which stay in their place while the tensor lives. Either result may be null.
DODIFF_API dodiff_status dodiff_tensor_view(const dodiff_tensor* tensor, dodiff_type* type, void** data);
/// Takes over a contiguous CPU array, and calls its deleter when done with it. After a failure it is still the
/// caller's. One that is read-only cannot be given as an output.
DODIFF_API dodiff_status dodiff_tensor_from_dlpack(struct DLManagedTensorVersioned* array, dodiff_tensor** tensor);
/// The array shares the tensor's elements, and may outlive the handle. Its consumer calls its deleter.
DODIFF_API dodiff_status dodiff_tensor_to_dlpack(const dodiff_tensor* tensor, struct DLManagedTensorVersioned** array);

/// @}
/// \name Models
/// A model is a graph with its variables. Its values are known by name.
/// @{

typedef struct dodiff_model dodiff_model;

enum { DODIFF_INPUTS = 1, DODIFF_OUTPUTS = 2, DODIFF_VARIABLES = 3 };
enum {
  /// Of the sum of y. It has the shape of x.
  DODIFF_GRADIENT = 1,
  /// It has the axes of y, and then those of x.
  DODIFF_JACOBIAN = 2,
  /// Of the sum of y. It has the axes of x twice.
  DODIFF_HESSIAN = 3
};

/// Reads dodiff's own files and checkpoints, ONNX, frozen TensorFlow graphs and SameDiff's FlatBuffers.
DODIFF_API dodiff_status dodiff_model_load(const char* path, const dodiff_cancel* cancel, dodiff_model** model);
/// As .ddg, .txtpb, .json or .onnx. A failure leaves an earlier file whole.
DODIFF_API dodiff_status dodiff_model_save(const dodiff_model* model, const char* path);

/// Lists the `DODIFF_INPUTS`, `DODIFF_OUTPUTS` or `DODIFF_VARIABLES`. The list is valid until the model is released.
DODIFF_API dodiff_status dodiff_model_names(const dodiff_model* model, int32_t role, const char* const** names,
                                            size_t* count);
DODIFF_API dodiff_status dodiff_model_type(const dodiff_model* model, const char* name, dodiff_type* type);
/// A copy of a variable or a constant.
DODIFF_API dodiff_status dodiff_model_get(const dodiff_model* model, const char* name, dodiff_tensor** value);
/// Copies a value of the same type and shape into a variable. Executables see it, and must not be running.
DODIFF_API dodiff_status dodiff_model_set(dodiff_model* model, const char* name, const dodiff_tensor* value);

/// Sets "seed", or an option for what is compiled or trained from here on: "threads", "memoryBudget" in bytes, or
/// "mixedPrecision" or "optimize" as 0 or 1. They are those of C++'s `CompileOptions`.
DODIFF_API dodiff_status dodiff_model_set_option(dodiff_model* model, const char* name, int64_t value);

/// Adds the `DODIFF_GRADIENT`, `DODIFF_JACOBIAN` or `DODIFF_HESSIAN` of the value `y` by each of the values `xs`, under
/// the new `names`, to the model's outputs. They can be differentiated again.
DODIFF_API dodiff_status dodiff_model_differentiate(dodiff_model* model, int32_t derivative, const char* y,
                                                    const char* const* xs, const char* const* names, size_t count);

/// @}
/// \name Running
/// A run takes a named tensor for each input that its outputs need, and ignores those for the model's other inputs.
/// The caller names the outputs to return, and gets a new tensor for each whose `tensor` is null.
/// @{

/// Some values of a model, compiled for all sizes. It sees the variables as they are, but no later change of the graph.
typedef struct dodiff_executable dodiff_executable;
/// A series of runs that hand on *states*, such as a key-value cache. Caches start out empty, and other states as
/// zeros.
typedef struct dodiff_session dodiff_session;

/// With a count of 0, it computes the model's outputs.
DODIFF_API dodiff_status dodiff_executable_create(const dodiff_model* model, const char* const* outputs, size_t count,
                                                  dodiff_executable** executable);
/// An output whose `tensor` is not null is written into it, and has to have its type and shape.
DODIFF_API dodiff_status dodiff_executable_run(const dodiff_executable* executable, const dodiff_named_tensor* inputs,
                                               size_t inputCount, dodiff_named_tensor* outputs, size_t outputCount,
                                               const dodiff_cancel* cancel);

/// Each of the `outputs` becomes the next run's input of the same index. Both names may have one `*`, which stands for
/// the same text in each: "present.*" and "past_key_values.*".
DODIFF_API dodiff_status dodiff_session_create(const dodiff_executable* executable, const char* const* outputs,
                                               const char* const* inputs, size_t count, dodiff_session** session);
/// The copy has states of its own, and goes on from the same point.
DODIFF_API dodiff_status dodiff_session_copy(const dodiff_session* session, dodiff_session** copy);
/// The `tensor` of each output has to be null. One that is carried gets a copy of the new state, and an input for a
/// state takes the place of what the session holds. After a failure, all states are as they were.
DODIFF_API dodiff_status dodiff_session_run(dodiff_session* session, const dodiff_named_tensor* inputs,
                                            size_t inputCount, dodiff_named_tensor* outputs, size_t outputCount,
                                            const dodiff_cancel* cancel);
/// Cuts each cache back to at most that many rows. It fails if the session has a state that is no cache.
DODIFF_API dodiff_status dodiff_session_truncate(dodiff_session* session, int64_t length);

/// @}
/// \name Training
/// A model brings the loss and the settings that it was saved with. A step that is not finite fails and changes
/// nothing.
/// @{

/// Training minimizes the sum of this value. Without it, a model's only output is its loss.
DODIFF_API dodiff_status dodiff_model_set_loss(dodiff_model* model, const char* name);
/// Freezes the variables that match a pattern with a shell's wildcards or, if `frozen` is 0, lets them train again.
DODIFF_API dodiff_status dodiff_model_freeze(dodiff_model* model, const char* pattern, int32_t frozen);
/// Applies settings in order, such as "updater" as "adamw", "updater.learningRate" as "1e-4", or "batchSize" as "64".
/// They are the members of C++'s `TrainingConfig`.
DODIFF_API dodiff_status dodiff_model_configure_training(dodiff_model* model, const char* const* names,
                                                         const char* const* values, size_t count);
/// Trains on arrays that are named as the inputs, with the examples along axis 0. `loss`, which may be null, gets the
/// mean of the last epoch.
DODIFF_API dodiff_status dodiff_model_fit(dodiff_model* model, const dodiff_named_tensor* data, size_t count,
                                          int64_t epochs, const dodiff_cancel* cancel, double* loss);
/// Makes one step on one batch. `loss`, which may be null, gets that from before the update.
DODIFF_API dodiff_status dodiff_model_fit_batch(dodiff_model* model, const dodiff_named_tensor* batch, size_t count,
                                                const dodiff_cancel* cancel, double* loss);
/// Saves the model with all that training needs to go on exactly, once `dodiff_model_load` has read it.
DODIFF_API dodiff_status dodiff_model_save_checkpoint(const dodiff_model* model, const char* path);

/// @}

// NOLINTEND(readability-identifier-naming, modernize-avoid-c-arrays, performance-enum-size)
#ifdef __cplusplus
}
#endif
