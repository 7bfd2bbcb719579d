// A program as the steps that are taken for each block, and the places where its values are kept.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "cpu/block/chain.h"
#include "cpu/block/routines.h"

namespace plait::cpu {

/// What the blocks of an operand are like. Operands are numbered with the outputs first.
struct BlockLayout {
  Dtype dtype;
  bool is_dense;         ///< Each is row-major with no gaps.
  bool is_uniform;       ///< Each repeats one element.
  bool is_invariant;     ///< All are the same, except that the last may be shorter.
  bool is_streamed;      ///< The next block is worth prefetching.
  std::int64_t gap = 0;  ///< The bytes between the end of a block and that next one.
};

/// Smaller operands are likely to be in a cache, and then prefetching only costs time.
inline constexpr std::int64_t least_elements_to_stream = 1 << 20;

struct Schedule {
  /// A slot's address is an offset from one of these bases. From `first_operand` on, they are the
  /// operands' current blocks.
  static constexpr int registers = 0;
  static constexpr int constant_pool = 1;
  static constexpr int first_operand = 2;

  /// One value in one dtype. The first slots are the operands.
  struct Slot {
    Dtype dtype;
    bool is_uniform = false;    ///< It is one element, which stands for the whole block.
    bool is_invariant = false;  ///< It is the same for every block, and is made only once.
    int base = registers;
    std::int64_t offset = 0;
    int producer = -1;  ///< These two are steps.
    int last_reader = -1;
  };

  enum class Action : std::uint8_t { Compute, Chain, Load, Store };

  struct Link {
    LinkOp op;
    int operand;
  };

  struct Step {
    Action action;
    BlockRoutine routine;
    int result;
    std::array<int, 3> operands;  ///< Those that the routine does not take repeat the first.
    unsigned uniform_operands;
    double nanoseconds;  ///< Roughly, for each element.
    /// These are a chain's, which starts from the first operand.
    int first_link = 0;
    int link_count = 0;
    /// Which bytes of each stream to prefetch before the step, in `whole_block`ths of a block.
    int prefetch_begin = 0;
    int prefetch_end = 0;
  };
  static constexpr int whole_block = 1024;

  /// Only the steps that touch an operand go to memory, which would sit idle during all others if
  /// they did not prefetch its next block.
  struct Stream {
    int base;
    std::int64_t block_bytes;
    std::int64_t gap;
  };

  std::size_t operand_count = 0;
  std::vector<Slot> slots;
  /// The steps that make invariant slots come first.
  std::vector<Step> steps;
  std::int64_t invariant_step_count = 0;
  std::vector<Link> links;
  void (*run_chain)(const ChainCall& call) = nullptr;
  std::vector<Stream> streams;
  std::vector<std::uint64_t> constants;
  std::int64_t register_bytes = 0;
  double nanoseconds_per_element = 0;
};

Schedule schedule_program(const Program& program, std::span<const BlockLayout> operands,
                          std::int64_t block_length);

}  // namespace plait::cpu
