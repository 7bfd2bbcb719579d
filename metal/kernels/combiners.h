// The operators of reductions and scans, and the part of a line that one team works on.
//
// The combiner is a value and not a template argument. Its branch is the same for every thread, and
// costs little beside the load of each element.
#pragma once

#include "element_math.h"
#include "teams.h"

/// The least and the greatest value.
template <typename T>
struct Extremes {
  static T least() { return numeric_limits<T>::min(); }
  static T greatest() { return numeric_limits<T>::max(); }
};
template <>
struct Extremes<bool> {
  static bool least() { return false; }
  static bool greatest() { return true; }
};
template <>
struct Extremes<float> {
  static float least() { return -INFINITY; }
  static float greatest() { return INFINITY; }
};
template <>
struct Extremes<Complex> {
  static Complex least() { return Complex{-INFINITY, -INFINITY}; }
  static Complex greatest() { return Complex{INFINITY, INFINITY}; }
};

template <typename T>
struct Combine {
  ReduceOp op;

  T identity() const {
    switch (op) {
      case ReduceOp::Sum: return convert<T>(0);
      case ReduceOp::Product: return convert<T>(1);
      case ReduceOp::Min: return Extremes<T>::greatest();
      default: return Extremes<T>::least();
    }
  }

  T operator()(T a, T b) const {
    switch (op) {
      case ReduceOp::Sum: return convert<T>(a + b);
      case ReduceOp::Product: return convert<T>(a * b);
      case ReduceOp::Max: return element::maximum(a, b);
      case ReduceOp::Min: return element::minimum(a, b);
      default: return convert<T>(element::logaddexp(convert<float>(a), convert<float>(b)));
    }
  }
};

/// The positions from `begin` up to `end` along a line.
struct Part {
  long line;
  long begin;
  long end;
};

inline Part part_of(Team team, constant Parts& parts) {
  long number = team.task;
  const long line = split_index(number, parts.lines);
  const long begin = number * parts.part_length;
  return Part{line, begin, team.has_task ? lesser(begin + parts.part_length, parts.length) : begin};
}
