#pragma once

#include <dodiff/int_list.h>
#include <dodiff/sdvariable.h>

// A variance here is the mean square of the deviations, so a large mean costs it no accuracy. Halves are normalized in
// f32. A scale or bias may be an empty handle, except in `batchNorm`.

namespace dodiff::nn {

/// (x - mean) / sqrt(variance + epsilon) * scale + bias, with the statistics of each slice along `axes`.
/// The scale and bias broadcast against x.
DODIFF_API SDVariable layerNorm(const SDVariable& x, const SDVariable& scale, const SDVariable& bias,
                                const Axes& axes = {-1}, double epsilon = 1e-5);

/// x / sqrt(mean(x²) + epsilon) * scale.
DODIFF_API SDVariable rmsNorm(const SDVariable& x, const SDVariable& scale, const Axes& axes = {-1},
                              double epsilon = 1e-5);

/// Normalizes each group of channels in each example of x, which is [batch, channels, ...]. The scale and bias are
/// [channels]. Throws unless `groups` divides the channels.
DODIFF_API SDVariable groupNorm(const SDVariable& x, const SDVariable& scale, const SDVariable& bias, int64_t groups,
                                double epsilon = 1e-5);

/// `groupNorm` with a group for each channel.
DODIFF_API SDVariable instanceNorm(const SDVariable& x, const SDVariable& scale, const SDVariable& bias,
                                   double epsilon = 1e-5);

/// Divides each slice along `axes` by its p-norm, for a finite p > 0. A slice of zeros stays as it is.
DODIFF_API SDVariable lpNormalize(const SDVariable& x, double p = 2, const Axes& axes = {-1});

struct BatchNormConfig {
  double epsilon = 1e-5;
  /// The weight of the old value, when training updates the mean and variance.
  double momentum = 0.9;
  /// The axis of the channels.
  int64_t axis = 1;
};

/// (x - mean) / sqrt(variance + epsilon) * scale + bias, where all but x are [channels].
/// If the mean and variance are variables that are not frozen, a training step uses the batch's own statistics in their
/// place, and moves them toward these.
DODIFF_API SDVariable batchNorm(const SDVariable& x, const SDVariable& scale, const SDVariable& bias,
                                const SDVariable& mean, const SDVariable& variance, const BatchNormConfig& config = {});

struct Normalized {
  SDVariable output;
  SDVariable mean;
  SDVariable variance;
};

/// `batchNorm` with each channel's own mean and variance in x, which it returns too.
DODIFF_API Normalized batchNormTraining(const SDVariable& x, const SDVariable& scale, const SDVariable& bias,
                                        const BatchNormConfig& config = {});

}  // namespace dodiff::nn
