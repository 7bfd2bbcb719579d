// Reductions and scans within a team: the threads, from one to a whole threadgroup, that share a
// task.
//
// The order of combination depends on the team's shape alone. Every thread of the group must make
// the same calls, those of teams with no task included, and `exchange` has a place for each.
#pragma once

#include "workers.h"

struct Team {
  long task;  ///< 0 if it has none, so that addresses worked out from it are valid.
  bool has_task;
  uint rank;  ///< This thread's number in the team.
  uint size;
  uint spacing;
  Worker worker;
};

inline Team team_of(Worker worker, long tasks, uint size, uint spacing) {
  const uint own = worker.member / (size * spacing) * spacing + worker.member % spacing;
  const long task = worker.group * (threads_per_group / size) + own;
  const bool has_task = task < tasks;
  return Team{has_task ? task : 0, has_task, worker.member / spacing % size, size, spacing, worker};
}

inline Team team_of(Worker worker, constant Teams& teams) {
  return team_of(worker, teams.tasks, teams.size, teams.spacing);
}

// Another lane's value. Metal shuffles no booleans, 64-bit integers or structs.

template <typename Integer>
Integer shuffle(Integer value, uint lane) {
  return static_cast<Integer>(simd_shuffle(static_cast<uint>(value), static_cast<ushort>(lane)));
}
inline float shuffle(float value, uint lane) {
  return simd_shuffle(value, static_cast<ushort>(lane));
}
inline ulong shuffle(ulong value, uint lane) {
  const ulong high = shuffle(static_cast<uint>(value >> 32), lane);
  return high << 32 | shuffle(static_cast<uint>(value), lane);
}
inline long shuffle(long value, uint lane) {
  return static_cast<long>(shuffle(static_cast<ulong>(value), lane));
}
inline Complex shuffle(Complex value, uint lane) {
  return Complex{shuffle(value.real, lane), shuffle(value.imag, lane)};
}
inline Candidate shuffle(Candidate value, uint lane) {
  return Candidate{shuffle(value.priority, lane), shuffle(value.position, lane)};
}

struct SumOp {
  template <typename T>
  T operator()(T a, T b) const {
    return a + b;
  }
};

/// Ignores NaN.
struct MaxOp {
  float operator()(float a, float b) const { return fmax(a, b); }
};

/// Combines the values of the lanes whose numbers differ only in the bits from `first` up to `end`.
template <typename T, typename Combine>
T reduce_lanes(T value, Combine combine, uint lane, uint first, uint end) {
  for (uint bit = first; bit < end; bit *= 2) value = combine(value, shuffle(value, lane ^ bit));
  return value;
}

/// The combination of all the team's values.
template <typename T, typename Combine>
T reduce_team(Team team, T value, Combine combine, threadgroup T* exchange) {
  const uint span = team.size * team.spacing;
  value = reduce_lanes(value, combine, team.worker.lane, team.spacing, min(span, uint(lanes)));
  if (span <= lanes) return value;
  exchange[team.worker.member] = value;
  threadgroup_barrier(mem_flags::mem_threadgroup);
  const uint first = team.worker.member / span * span + team.worker.lane;
  value = exchange[first];
  for (uint other = lanes; other < span; other += lanes) {
    const T next = exchange[first + other];
    value = combine(value, next);
  }
  threadgroup_barrier(mem_flags::mem_threadgroup);
  return value;
}

/// `start` combined with the values of all the team's threads of lower rank.
template <typename T, typename Combine>
T scan_team(Team team, T start, T value, Combine combine, threadgroup T* exchange) {
  const uint span = team.size * team.spacing;
  const uint lane = team.worker.lane;
  const uint place = lane % span;
  for (uint gap = team.spacing; gap < min(span, uint(lanes)); gap *= 2) {
    const T earlier = shuffle(value, (lane - gap) % lanes);
    if (place >= gap) value = combine(earlier, value);
  }
  if (span > lanes) {
    exchange[team.worker.member] = value;
    threadgroup_barrier(mem_flags::mem_threadgroup);
    const uint last_lane = lanes - team.spacing + lane % team.spacing;
    for (uint other = team.worker.member / span * span; other < team.worker.member - lane;
         other += lanes) {
      const T earlier = exchange[other + last_lane];
      start = combine(start, earlier);
    }
    threadgroup_barrier(mem_flags::mem_threadgroup);
  }
  const T previous = shuffle(value, (lane - team.spacing) % lanes);
  return place >= team.spacing ? combine(start, previous) : start;
}
