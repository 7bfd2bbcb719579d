// The routines for whole rows that are compiled for each instruction set.
#pragma once

#include <cstdint>

#include "core/composite_spec.h"

namespace plait::cpu {

struct RowOptions {
  Norm norm{};
  std::int64_t pairs = 0;  ///< Of a rotation.
};

/// Some rows of a composite's kernel. Those of the results are adjacent, and apart from the inputs.
struct RowCall {
  struct Input {
    const float* first;  ///< Null for an optional input that is not given.
    std::int64_t stride;
  };

  float* results;
  Input inputs[3];
  std::int64_t rows;
  std::int64_t length;
  RowOptions options;
};

using RowRoutine = void (*)(const RowCall& call);

struct RowRoutines {
  RowRoutine softmax;
  RowRoutine softmax_backward;
  RowRoutine logsumexp;
  RowRoutine norm;
  RowRoutine norm_backward;
  RowRoutine rotate_halves;
  RowRoutine rotate_interleaved;
};

}  // namespace plait::cpu
