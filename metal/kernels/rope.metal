// Rotate, which applies rotary position embeddings.
#include "teams.h"

/// A team rotates one row's pairs, and copies its other features.
template <typename T>
kernel void rotate_pairs(const device T* x [[buffer(0)]], const device float* cosines [[buffer(1)]],
                         const device float* sines [[buffer(2)]], device T* out [[buffer(3)]],
                         constant Rows& rows [[buffer(4)]], constant long* loops [[buffer(5)]],
                         constant RopeParams& rope [[buffer(6)]],
                         uint2 group [[threadgroup_position_in_grid]],
                         uint simdgroup [[simdgroup_index_in_threadgroup]],
                         uint lane [[thread_index_in_simdgroup]]) {
  const Team team = team_of(worker_at(group, simdgroup, lane), rows.teams);
  if (!team.has_task) return;
  const Offsets<3> row = locate<3>(team.task, loops);
  x += row.of[0];
  out += team.task * rows.length;
  for (long pair = team.rank; pair < rope.pairs; pair += team.size) {
    const long first = rope.interleaved ? 2 * pair : pair;
    const long second = first + (rope.interleaved ? 1 : rope.pairs);
    const float p = widen(x[first * rows.steps[0]]);
    const float q = widen(x[second * rows.steps[0]]);
    const float cosine = cosines[row.of[1] + pair * rows.steps[1]];
    const float sine = sines[row.of[2] + pair * rows.steps[2]];
    out[first] = convert<T>(p * cosine - q * sine);
    out[second] = convert<T>(q * cosine + p * sine);
  }
  for (long at = 2 * rope.pairs + team.rank; at < rows.length; at += team.size) {
    out[at] = x[at * rows.steps[0]];
  }
}
