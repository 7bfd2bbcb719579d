// The rows that one matrix of weights multiplies, and where they lie in an operand and the result.
#pragma once

#include "workers.h"

/// A row of an operand (entries, rows, features).
struct EntryRow {
  long entry;
  long row;
};

/// All the rows of the entries from `first` on: of the operand itself, or of a list of its entries.
struct RowList {
  const device uint* list;
  bool is_listed;
  long first;
  long rows_per_entry;

  EntryRow at(long index) const {
    const long row = rows_per_entry == 1 ? 0 : split_index(index, rows_per_entry);
    return EntryRow{is_listed ? list[first + index] : first + index, row};
  }
};

inline RowList rows_in(const device Bucket* bucket, const device uint* list, long rows_per_entry) {
  return RowList{list, true, bucket->first_entry, rows_per_entry};
}

inline long row_count(const device Bucket* bucket, long rows_per_entry) {
  return (bucket[1].first_entry - bucket[0].first_entry) * rows_per_entry;
}

/// The matrix that multiplies an entry, unless it is routed by bucket. It is negative for a skipped
/// one.
inline long matrix_of(long entry, const device long* ids, constant MatmulParams& product) {
  if (product.routing == Routing::ById) return ids[entry * product.id_step];
  return entry;
}

template <typename T>
struct OperandRows {
  const device T* data;
  const device long* positions;
  constant OperandSteps* steps;
  constant long* entry_loops;

  const device T* start(EntryRow at) const {
    if (steps->gathered) at.entry = positions[at.entry * steps->position_step];
    return data + locate<1>(at.entry, entry_loops).of[0] + at.row * steps->row_step;
  }
};
