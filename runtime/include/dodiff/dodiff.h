#pragma once

#if !defined(__cplusplus) || __cplusplus < 202002L
#error "dodiff's C++ API needs -std=c++20 or later. Programs in C include <dodiff/c_api.h>."
#endif

// All of dodiff.

#include <dodiff/activations.h>
#include <dodiff/arithmetic.h>
#include <dodiff/arrange.h>
#include <dodiff/array_io.h>
#include <dodiff/attention.h>
#include <dodiff/bitwise.h>
#include <dodiff/cnn.h>
#include <dodiff/control_flow.h>
#include <dodiff/custom_op.h>
#include <dodiff/error.h>
#include <dodiff/evaluation.h>
#include <dodiff/files.h>
#include <dodiff/functions.h>
#include <dodiff/generators.h>
#include <dodiff/grad.h>
#include <dodiff/image.h>
#include <dodiff/indexing.h>
#include <dodiff/init.h>
#include <dodiff/limits.h>
#include <dodiff/linalg.h>
#include <dodiff/listeners.h>
#include <dodiff/logic.h>
#include <dodiff/loss.h>
#include <dodiff/matmul.h>
#include <dodiff/norms.h>
#include <dodiff/ordering.h>
#include <dodiff/random.h>
#include <dodiff/reduce.h>
#include <dodiff/rnn.h>
#include <dodiff/samediff.h>
#include <dodiff/sdindex.h>
#include <dodiff/segments.h>
#include <dodiff/session.h>
#include <dodiff/shape.h>
#include <dodiff/shorthands.h>
#include <dodiff/signal.h>
#include <dodiff/slicing.h>
#include <dodiff/solvers.h>
#include <dodiff/special.h>
#include <dodiff/statistics.h>
#include <dodiff/vmap.h>
#include <dodiff/weights.h>
