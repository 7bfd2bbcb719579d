// Cumulative. A team scans one part of a line, starting from the running total of the parts before
// it, which earlier dispatches have worked out. So no threadgroup waits for another.
#include "combiners.h"

/// `carries` has the running totals (parts, lines). Only lines of several parts read it.
template <typename T, typename Carry>
kernel void scan(const device T* x [[buffer(0)]], const device Carry* carries [[buffer(1)]],
                 device T* out [[buffer(2)]], constant ScanParams& params [[buffer(3)]],
                 constant long* loops [[buffer(4)]], uint2 group [[threadgroup_position_in_grid]],
                 uint simdgroup [[simdgroup_index_in_threadgroup]],
                 uint lane [[thread_index_in_simdgroup]]) {
  threadgroup Wide<T> exchange[threads_per_group];
  constant Parts& parts = params.parts;
  const Team team = team_of(worker_at(group, simdgroup, lane), parts.teams);
  const Part part = part_of(team, parts);
  const Combine<Wide<T>> combine{parts.op};

  const Offsets<2> line = locate<2>(part.line, loops);
  x += line.of[0] + parts.origin * params.input_step;
  out += line.of[1] + parts.origin * params.output_step;

  const long share = ceil_divide(parts.part_length, team.size);
  const long begin = part.begin + team.rank * share;
  const long end = lesser(begin + share, part.end);
  Wide<T> own = combine.identity();
  for (long at = begin; at < end; ++at) own = combine(own, widen(x[at * params.input_step]));

  const Wide<T> carry =
      part.begin == 0 ? combine.identity() : widen(carries[team.task - parts.lines]);
  Wide<T> total = scan_team(team, carry, own, combine, exchange);
  for (long at = begin; at < end; ++at) {
    const Wide<T> term = widen(x[at * params.input_step]);
    total = at == 0 ? term : combine(total, term);
    out[at * params.output_step] = convert<T>(total);
  }
}
