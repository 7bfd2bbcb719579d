// The operators of reductions and scans, and the part of a line that one team works on.
//
// The combiner is a value and not a template argument. Its branch is the same for every thread, and
// costs little beside the load of each element.
#pragma once

#include "element_math.h"
#include "teams.h"

/// The least and the greatest value.
template <typename T>
struct Ends {
  static T least() { return numeric_limits<T>::min(); }
  static T greatest() { return numeric_limits<T>::max(); }
};
template <>
struct Ends<bool> {
  static bool least() { return false; }
  static bool greatest() { return true; }
};
template <>
struct Ends<float> {
  static float least() { return -INFINITY; }
  static float greatest() { return INFINITY; }
};
template <>
struct Ends<Complex> {
  static Complex least() { return Complex{-INFINITY, -INFINITY}; }
  static Complex greatest() { return Complex{INFINITY, INFINITY}; }
};

template <typename T>
struct Combine {
  Combining combining;

  T identity() const {
    switch (combining) {
      case Combining::Sum: return convert<T>(0);
      case Combining::Product: return convert<T>(1);
      case Combining::Min: return Ends<T>::greatest();
      default: return Ends<T>::least();
    }
  }

  T operator()(T a, T b) const {
    switch (combining) {
      case Combining::Sum: return convert<T>(a + b);
      case Combining::Product: return convert<T>(a * b);
      case Combining::Max: return element::maximum(a, b);
      case Combining::Min: return element::minimum(a, b);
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
  const long line = take_digit(number, parts.lines);
  const long begin = number * parts.part_length;
  return Part{line, begin, team.has_task ? lesser(begin + parts.part_length, parts.length) : begin};
}
