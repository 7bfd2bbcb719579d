// The loop of every reduction: a team reduces one part of one result's terms.
#pragma once

#include "combiners.h"

/// The total of a team's part. `terms(offsets, position)` gives a term from the offsets of `Count`
/// operands, which the loops over the `kept` and the `reduced` axes find.
template <int Count, typename Terms, typename Op, typename Total>
Total reduce_part(Team team, Terms terms, Op op, constant Parts& parts, constant long* kept,
                  constant long* reduced, threadgroup Total* exchange) {
  const Part part = part_of(team, parts);
  const Offsets<Count> line = locate<Count>(part.line, kept);
  const bool is_one_loop = reduced[0] == 1;
  Total total = op.identity();
  for (long position = part.begin + team.rank; position < part.end; position += team.size) {
    Offsets<Count> at;
    if (is_one_loop) {
      for (int operand = 0; operand < Count; ++operand) {
        at.of[operand] = (parts.origin + position) * reduced[2 + operand];
      }
    } else {
      at = locate<Count>(position, reduced);
    }
    for (int operand = 0; operand < Count; ++operand) at.of[operand] += line.of[operand];
    total = op(total, terms(at, position));
  }
  return reduce_team(team, total, op, exchange);
}

/// Writes the total of each task, by the combiner that `parts` names.
template <int Count, typename Terms, typename Out>
void reduce_terms(Worker worker, Terms terms, device Out* totals, constant Parts& parts,
                  constant long* kept, constant long* reduced, threadgroup Wide<Out>* exchange) {
  const Team team = team_of(worker, parts.teams);
  const Combine<Wide<Out>> combine{parts.op};
  const Wide<Out> total = reduce_part<Count>(team, terms, combine, parts, kept, reduced, exchange);
  if (team.has_task && team.rank == 0) totals[team.task] = convert<Out>(total);
}
