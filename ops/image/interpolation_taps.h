#pragma once

// The taps that read an image between its pixels, as values of the graph. Gradients reach the positions through the
// weights.

#include <dodiff/image.h>

#include "ops/image/weighted_gather.h"

namespace dodiff {

/// The taps [..., taps, points] for the positions [..., 1, points] along an axis of `size` pixels.
/// The centre of pixel i lies at i.
Taps tapsAround(const SDVariable& positions, const SDVariable& size, const image::GridOptions& options);

/// Combines the taps of two axes into taps of the flattened axis. The inner axis has `innerSize` pixels. They
/// broadcast.
Taps merged(const Taps& outer, const Taps& inner, const SDVariable& innerSize);

/// The indices and the weights, both changed in shape by `change`.
Taps rearranged(const Taps& taps, const std::function<SDVariable(const SDVariable&)>& change);

/// Reads x, [batch, channels, spatial...], at points: [batch, channels, points].
/// `positions` has their coordinates [batch, 1, points] for each spatial axis.
SDVariable interpolate(const SDVariable& x, const Variables& positions, const image::GridOptions& options);

/// `count` values from 0 on, with the element type of `like`.
SDVariable countingLike(const SDVariable& like, const Operand& count);

}  // namespace dodiff
