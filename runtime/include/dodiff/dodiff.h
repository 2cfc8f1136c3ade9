#pragma once

// All of dodiff.

#include <dodiff/activations.h>
#include <dodiff/arithmetic.h>
#include <dodiff/array_io.h>
#include <dodiff/attention.h>
#include <dodiff/bitwise.h>
#include <dodiff/cnn.h>
#include <dodiff/control_flow.h>
#include <dodiff/custom_op.h>
#include <dodiff/error.h>
#include <dodiff/evaluation.h>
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
#include <dodiff/shape.h>
#include <dodiff/signal.h>
#include <dodiff/slicing.h>
