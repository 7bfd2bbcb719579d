// Deciding where each block of a plan lives, from when it is written and last read.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace plait {

/// A place in a running plan. The regions are its inputs, then its results, then its arena.
struct Address {
  std::size_t region = 0;
  std::int64_t offset = 0;

  bool operator==(const Address&) const = default;
};

/// Memory that one or more values are views of.
struct Block {
  std::int64_t bytes = 0;
  int first_step = -1;
  int last_step = -1;
  bool is_output = false;  ///< An output is a view of it, so it outlives the plan.
  bool writable = true;    ///< Of an input: whether it was donated.
};

/// A step could write block `to` over block `from` as it reads it.
struct InPlaceCandidate {
  int step;
  std::size_t from;
  std::size_t to;
};

struct MemoryNeeds {
  std::size_t input_count = 0;
  std::vector<Block> blocks;                          ///< The inputs' come first.
  std::vector<InPlaceCandidate> in_place_candidates;  ///< In step order.
  /// Each step's work, in bytes written, if the plan is one that the user may interrupt.
  std::vector<double> work;
  int last_fallible_step = -1;  ///< No input is overwritten until after it.
};

struct MemoryPlan {
  std::vector<Address> addresses;  ///< Of each block.
  std::vector<std::int64_t> result_bytes;
  std::int64_t arena_bytes = 0;
};

MemoryPlan plan_memory(MemoryNeeds needs);

}  // namespace plait
