// Finding the gradients that would lack the other ranks' parts.
//
// The result of a sum or a gather is one value that all ranks share, and its rule needs its whole
// cotangent. But what comes back through a collective is only this rank's part, until a sum makes
// it whole. A value that gets such a partial cotangent is local to this rank, and any cotangent
// computed from it is partial too. The rules mark the parts, and the finished backward pass is then
// searched. That way control flow and a user's own rules are judged by what they really do.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "graph/node.h"

namespace plait {

/// The cotangent unchanged, marked as having come back through the collective.
Array passed_back(const Collective& collective, const Array& cotangent);

struct BackwardPass {
  std::uint64_t first_serial;
  Arrays primals{};
  Arrays cotangents{};  ///< Of each primal.
};

/// Throws if a part reaches a rule that needs the whole. `forward` is in program order.
void refuse_partial_cotangents(const std::vector<std::shared_ptr<Operation>>& forward,
                               const BackwardPass& backward);

}  // namespace plait
