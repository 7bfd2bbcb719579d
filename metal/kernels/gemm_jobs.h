// How the threadgroups of a Matmul, a GatherMM or a QuantizedMM find their share of it.
#pragma once

#include "row_lists.h"

struct Job {
  RowList list;
  long first_row;  ///< In the list.
  uint rows;       ///< 0 if the threadgroup has nothing to do.
  long matrix;
  long first_column;
  uint columns;
  long depth_begin;
  long depth_end;  ///< The range is empty for skipped rows, so they get zeros.
  long part;

  EntryRow row(uint index) const { return list.at(first_row + index); }
};

/// The last bucket whose tiles begin no later than this one.
inline long bucket_of_tile(long tile, const device Bucket* buckets, long experts) {
  long low = 0;
  long high = experts + 1;
  while (low < high) {
    const long middle = (low + high + 1) >> 1;
    if (buckets[middle].first_tile <= tile) {
      low = middle;
    } else {
      high = middle - 1;
    }
  }
  return low;
}

/// Neighbouring threadgroups share their rows, and neighbouring jobs their weights. When rows are
/// bucketed by expert, the grid is sized for the worst routing, and the spare jobs are empty.
inline Job job_of(Worker worker, uint most_rows, uint most_columns, constant MatmulParams& product,
                  const device long* ids, const device Bucket* buckets, const device uint* list) {
  Job job = {};
  job.part = worker.group;
  job.first_column =
      split_index(job.part, ceil_divide(product.columns, most_columns)) * most_columns;
  long number = split_index(job.part, product.jobs);
  if (job.part >= product.parts) return job;

  long rows;
  if (product.routing == Routing::ByBucket) {
    const long bucket = bucket_of_tile(number, buckets, product.experts);
    if (bucket > product.experts) return job;
    job.list = rows_in(buckets + bucket, list, product.rows_per_entry);
    job.first_row = (number - buckets[bucket].first_tile) * most_rows;
    job.matrix = bucket == product.experts ? -1 : bucket;
    rows = row_count(buckets + bucket, product.rows_per_entry);
  } else {
    rows = product.entries_per_matrix * product.rows_per_entry;
    job.first_row = split_index(number, ceil_divide(rows, most_rows)) * most_rows;
    const long entry = number * product.entries_per_matrix;
    job.list = RowList{list, false, entry, product.rows_per_entry};
    job.matrix = matrix_of(entry, ids, product);
  }
  job.rows = static_cast<uint>(lesser(most_rows, rows - job.first_row));
  job.columns = static_cast<uint>(lesser(most_columns, product.columns - job.first_column));
  if (job.matrix < 0) {
    job.matrix = 0;
  } else {
    job.depth_begin = job.part * product.part_depth;
    job.depth_end = lesser(job.depth_begin + product.part_depth, product.depth);
  }
  return job;
}

/// A job's block of the result, which is (parts, entries, rows, columns).
template <typename T>
struct JobResult {
  device T* data;
  Job job;
  constant MatmulParams* product;

  device T* row(uint index) const {
    const EntryRow at = job.row(index);
    const long entry = job.part * product->entries + at.entry;
    return data + (entry * product->rows_per_entry + at.row) * product->columns + job.first_column;
  }
};
