#pragma once

// The ops that other code recognizes by identity, because an algebraic fact or a kernel is about that very op.

#include "graph/op_def.h"

namespace dodiff {

// Elementwise.
extern const OpDef kAdd;
extern const OpDef kSub;
extern const OpDef kMul;
extern const OpDef kDiv;
extern const OpDef kNeg;
extern const OpDef kPow;
extern const OpDef kMaximum;
extern const OpDef kMinimum;
extern const OpDef kClip;
extern const OpDef kExp;
extern const OpDef kLog;
extern const OpDef kNeq;
extern const OpDef kLte;
extern const OpDef kGte;
extern const OpDef kNot;
extern const OpDef kWhere;
extern const OpDef kCast;
extern const OpDef kBitCast;
extern const OpDef kRelu;
extern const OpDef kSigmoid;

// Reductions.
extern const OpDef kSum;
extern const OpDef kSumTo;
extern const OpDef kMean;
extern const OpDef kMax;
extern const OpDef kMin;
extern const OpDef kNorm2;

// Data movement.
extern const OpDef kIdentity;
extern const OpDef kReshape;
extern const OpDef kPermute;
extern const OpDef kBroadcast;
extern const OpDef kSlice;
extern const OpDef kConcat;
extern const OpDef kSplit;
extern const OpDef kNonzero;

// Layers and losses.
extern const OpDef kMmul;
extern const OpDef kSoftmax;
extern const OpDef kLogSoftmax;
extern const OpDef kStandardize;
extern const OpDef kCrossEntropy;
extern const OpDef kSparseCrossEntropy;
extern const OpDef kNegativeLogLikelihood;
/// (x, scale, bias, mean, variance), with the attributes of `nn::BatchNormConfig`. One that is `imported` keeps its
/// statistics in training, unless the user says otherwise.
extern const OpDef kBatchNorm;

/// Sums `x` over the axes along which a value of shape `sizes` was broadcast to it, and gives the result that shape.
/// Which axes those are is decided once sizes are known.
SDVariable sumTo(const SDVariable& x, const SDVariable& sizes);

}  // namespace dodiff
