// What the forward and the backward kernel of attention both set up.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "cpu/attention/products.h"

namespace plait::cpu {

/// The workspace holds the team's scratch, the packed keys, the packed values, and then the sums of
/// any parts.
class TiledAttentionKernel : public Kernel {
 public:
  WorkEstimate estimate() const final {
    WorkEstimate estimate = team_.estimate();
    estimate.packed_bytes = part_sums_ - shared_keys_;
    estimate.microkernel = arithmetic_.name();
    return estimate;
  }

 protected:
  enum Input : std::uint8_t { Queries, Keys, Values };

  TiledAttentionKernel(const Attention& spec, const KernelLayouts& layouts, std::size_t mask_index)
      : queries_(layouts.inputs[Queries]),
        keys_(layouts.inputs[Keys]),
        values_(layouts.inputs[Values]),
        blocks_(layouts.inputs[Queries], layouts.inputs[Keys]),
        masking_(spec, layouts, mask_index),
        arithmetic_(spec.scale, layouts, blocks_) {}

  /// To be called once the products are made, and all the team's scratch is reserved.
  void lay_out_workspace() {
    shared_keys_ = team_.workspace_bytes();
    shared_values_ = shared_keys_ + with_keys_->shared_bytes();
    part_sums_ = shared_values_ + with_values_->shared_bytes();
  }

  void pack_keys_and_values(const KernelArguments& arguments) const {
    with_keys_->pack(arguments.inputs[Keys], arguments.workspace + shared_keys_, team_.threads());
    with_values_->pack(arguments.inputs[Values], arguments.workspace + shared_values_,
                       team_.threads());
  }

  TileProducts::Task key_task(const KernelArguments& arguments, const QueryBlock& block,
                              std::byte* scratch) const {
    return {arguments.inputs[Keys], arguments.workspace + shared_keys_, scratch, block};
  }
  TileProducts::Task value_task(const KernelArguments& arguments, const QueryBlock& block,
                                std::byte* scratch) const {
    return {arguments.inputs[Values], arguments.workspace + shared_values_, scratch, block};
  }

  const AttentionRoutines& routines_ = routines<AttentionRoutines>();
  HeadArray queries_;
  HeadArray keys_;
  HeadArray values_;
  QueryBlocks blocks_;
  Masking masking_;
  AttentionArithmetic arithmetic_;
  Team team_;
  std::unique_ptr<TileProducts> with_keys_;
  std::unique_ptr<TileProducts> with_values_;
  std::int64_t shared_keys_ = 0;  ///< These three are offsets in the workspace.
  std::int64_t shared_values_ = 0;
  std::int64_t part_sums_ = 0;
};

}  // namespace plait::cpu
