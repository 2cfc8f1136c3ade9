#pragma once

// All of dodiff.

#include <dodiff/activations.h>
#include <dodiff/arithmetic.h>
#include <dodiff/array_io.h>
#include <dodiff/error.h>
#include <dodiff/functions.h>
#include <dodiff/grad.h>
#include <dodiff/init.h>
#include <dodiff/logic.h>
#include <dodiff/loss.h>
#include <dodiff/matmul.h>
#include <dodiff/reduce.h>
#include <dodiff/samediff.h>
#include <dodiff/shape.h>
#include <dodiff/slicing.h>
