#pragma once

// The ops that other code recognizes by identity, because an algebraic fact or a kernel is about that very op.

#include "graph/op_def.h"

namespace dodiff {

extern const OpDef kAdd;
extern const OpDef kSub;
extern const OpDef kMul;
extern const OpDef kDiv;
extern const OpDef kNeg;
extern const OpDef kPow;
extern const OpDef kMaximum;
extern const OpDef kMinimum;
extern const OpDef kNot;
extern const OpDef kWhere;
extern const OpDef kCast;
extern const OpDef kRelu;
extern const OpDef kReshape;
extern const OpDef kPermute;
extern const OpDef kBroadcast;
extern const OpDef kConcat;
extern const OpDef kMmul;
/// (x, scale, bias, mean, variance), with the attributes of `nn::BatchNormConfig`. One that is `imported` keeps its
/// statistics in training, unless the user says otherwise.
extern const OpDef kBatchNorm;

/// Sums `x` over the axes along which a value of shape `sizes` was broadcast to it, and gives the result that shape.
/// Which axes those are is decided once sizes are known.
SDVariable sumTo(const SDVariable& x, const SDVariable& sizes);

}  // namespace dodiff
