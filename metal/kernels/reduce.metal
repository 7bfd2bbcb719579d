// Reduce, MapReduce and ArgReduce. Where a line has several parts, another pass takes their totals.
#include "reduce.h"
#include "sort_keys.h"

template <typename T>
struct StoredTerms {
  const device T* x;
  Wide<T> operator()(Offsets<1> at, long) const { return widen(x[at.of[0]]); }
};

template <typename In, typename Out>
kernel void reduce(const device In* x [[buffer(0)]], device Out* totals [[buffer(1)]],
                   constant Parts& parts [[buffer(2)]], constant long* kept [[buffer(3)]],
                   constant long* reduced [[buffer(4)]],
                   uint2 group [[threadgroup_position_in_grid]],
                   uint simdgroup [[simdgroup_index_in_threadgroup]],
                   uint lane [[thread_index_in_simdgroup]]) {
  threadgroup Wide<Out> exchange[threads_per_group];
  reduce_terms<1>(worker_at(group, simdgroup, lane), StoredTerms<In>{x}, totals, parts, kept,
                  reduced, exchange);
}

/// The terms of a MapReduce, whose `Inputs`, `evaluate` and kernel are generated after this file.
template <typename Inputs>
struct MappedTerms {
  Inputs inputs;

  template <int Count>
  auto operator()(Offsets<Count> at, long) const {
    return widen(evaluate(inputs, at).output0);
  }
};

template <typename Inputs>
MappedTerms<Inputs> mapped_terms(Inputs inputs) {
  return MappedTerms<Inputs>{inputs};
}

struct ArgReduceOp {
  Candidate identity() const { return Candidate{0, ~0u}; }
  Candidate operator()(Candidate a, Candidate b) const {
    return a.priority > b.priority || (a.priority == b.priority && a.position < b.position) ? a : b;
  }
};

template <typename T>
struct Candidates {
  const device T* x;
  bool wants_least;

  Candidate operator()(Offsets<1> at, long position) const {
    const Wide<T> value = widen(x[at.of[0]]);
    const ulong key = key_of(value);
    const ulong priority = holds_nan(value) ? ~static_cast<ulong>(0) : wants_least ? ~key : key;
    return Candidate{priority, static_cast<uint>(position)};
  }
};

template <>
struct Candidates<Candidate> {
  const device Candidate* x;
  bool wants_least;

  Candidate operator()(Offsets<1> at, long) const { return x[at.of[0]]; }
};

inline void record(device Candidate* place, Candidate best) { *place = best; }
inline void record(device uint* place, Candidate best) { *place = best.position; }

/// A pass that is not the first reads Candidates, and one that is not the last writes them.
template <typename In, typename Out>
kernel void arg_reduce(const device In* x [[buffer(0)]], device Out* winners [[buffer(1)]],
                       constant Parts& parts [[buffer(2)]], constant long* kept [[buffer(3)]],
                       constant long* reduced [[buffer(4)]],
                       uint2 group [[threadgroup_position_in_grid]],
                       uint simdgroup [[simdgroup_index_in_threadgroup]],
                       uint lane [[thread_index_in_simdgroup]]) {
  threadgroup Candidate exchange[threads_per_group];
  const Team team = team_of(worker_at(group, simdgroup, lane), parts.teams);
  const Candidates<In> candidates{x, parts.op == ReduceOp::Min};
  const Candidate best =
      reduce_part<1>(team, candidates, ArgReduceOp{}, parts, kept, reduced, exchange);
  if (team.has_task && team.rank == 0) record(winners + team.task, best);
}
