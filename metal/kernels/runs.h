// Runs of neighbouring elements, held in registers as float32.
#pragma once

#include "workers.h"

struct Run {
  float values[run_length];
};

inline Run filled(float value) {
  return Run{{value, value, value, value, value, value, value, value}};
}

/// The first `count` elements, if there are fewer than a run, and then `padding`.
template <typename T>
Run read_run(const device T* first, long step, long count, float padding = 0.0f) {
  Run run;
  if (step == 1 && count >= run_length) {
    // With no test between them, these loads merge into vector loads.
#pragma unroll
    for (int i = 0; i < run_length; ++i) run.values[i] = widen(first[i]);
  } else {
#pragma unroll
    for (int i = 0; i < run_length; ++i) {
      run.values[i] = i < count ? widen(first[i * step]) : padding;
    }
  }
  return run;
}

template <typename T>
void write_run(device T* first, Run run, long count) {
  if (count >= run_length) {
#pragma unroll
    for (int i = 0; i < run_length; ++i) first[i] = convert<T>(run.values[i]);
  } else {
#pragma unroll
    for (int i = 0; i < run_length; ++i) {
      if (i < count) first[i] = convert<T>(run.values[i]);
    }
  }
}

inline Run operator+(Run a, Run b) {
#pragma unroll
  for (int i = 0; i < run_length; ++i) a.values[i] += b.values[i];
  return a;
}

inline Run operator*(Run a, Run b) {
#pragma unroll
  for (int i = 0; i < run_length; ++i) a.values[i] *= b.values[i];
  return a;
}

inline Run operator-(Run a, float b) { return a + filled(-b); }
inline Run operator*(Run a, float b) { return a * filled(b); }

/// a * b + c
inline Run multiply_add(Run a, float b, Run c) {
#pragma unroll
  for (int i = 0; i < run_length; ++i) c.values[i] = fma(a.values[i], b, c.values[i]);
  return c;
}

/// `total` plus the dot product.
inline float add_dot(float total, Run a, Run b) {
#pragma unroll
  for (int i = 0; i < run_length; ++i) total = fma(a.values[i], b.values[i], total);
  return total;
}

inline float sum_of(Run run) { return add_dot(0.0f, run, filled(1.0f)); }

/// Ignores NaN.
inline float largest_of(Run run) {
  float largest = -INFINITY;
#pragma unroll
  for (int i = 0; i < run_length; ++i) largest = fmax(largest, run.values[i]);
  return largest;
}

inline Run exp_of(Run run) {
#pragma unroll
  for (int i = 0; i < run_length; ++i) run.values[i] = exp(run.values[i]);
  return run;
}

/// What to subtract from values before `exp`, given the largest of them.
inline float shift_for(float largest) { return isfinite(largest) ? largest : 0.0f; }
