// What the graph and the executor ask of a group of processes.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "core/backend.h"

namespace plait {

/// Each takes one array and gives one, unless it says otherwise. Blocks are equal parts of axis 0.
enum class CollectiveKind : std::uint8_t {
  AllSum,
  AllMax,
  AllMin,
  AllGather,   ///< Block r of the result is the operand of rank r.
  SumScatter,  ///< Rank r gets block r of the sum.
  AllToAll,    ///< Block r goes to rank r, and block r of the result comes from it.
  /// (rows, int64 sent (ranks), int64 received (ranks)): AllToAll, with blocks of these numbers of
  /// rows, packed at the start. The other rows stay behind, and are zeros in the result.
  ExchangeRows,
  Send,     ///< Gives its operand back.
  Receive,  ///< Ignores its operand, if it has one. That is how a transform comes to see it.
};

std::string name_of(CollectiveKind kind);

class Communicator {
 public:
  virtual ~Communicator() = default;
  virtual int rank() const = 0;
  virtual int size() const = 0;
  /// For each rank of the group, its rank in the job.
  virtual const std::vector<int>& members() const = 0;
  /// A kernel that runs on the host, and may throw. Its operands are row-major, and may be empty.
  /// That of a Send has no output, and that of a Receive no input.
  virtual std::unique_ptr<Kernel> prepare(CollectiveKind kind, int peer,
                                          const KernelLayouts& layouts) const = 0;
};

}  // namespace plait
