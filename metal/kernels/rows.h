// How a team reads one row: each thread takes a run at a time. Later passes over a row find it in
// the cache.
#pragma once

#include "runs.h"
#include "teams.h"

template <typename T>
struct Row {
  const device T* first;
  long step;
  long length;

  Run run(long position, float padding = 0.0f) const {
    return read_run(first + position * step, step, length - position, padding);
  }
};

/// A thread's runs begin at `begin`, `begin + stride` and so on, up to `end`.
struct RowShare {
  Team team;
  long begin;
  long end;
  long stride;
  threadgroup float* exchange;

  float sum(float own) const { return reduce_team(team, own, SumOp{}, exchange); }
  float largest(float own) const { return reduce_team(team, own, MaxOp{}, exchange); }

  /// Into this team's row of a row-major result.
  template <typename T>
  void write(device T* out, long position, Run run) const {
    write_run(out + team.task * end + position, run, end - position);
  }
};

/// `exchange` has a place for each thread of the group. It may be null if the team combines
/// nothing.
inline RowShare share_of(Worker worker, constant Rows& rows, threadgroup float* exchange) {
  const Team team = team_of(worker, rows.teams);
  return RowShare{team, team.rank * run_length, team.has_task ? rows.length : 0,
                  team.size * run_length, exchange};
}

/// The team's row of one of three operands.
template <typename T>
Row<T> row_of(RowShare share, const device T* data, int operand, constant Rows& rows,
              constant long* loops) {
  return Row<T>{data + locate<3>(share.team.task, loops).of[operand], rows.steps[operand],
                rows.length};
}
