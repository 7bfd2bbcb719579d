// A group of several processes, and the kernels of its collectives.
#pragma once

#include <memory>
#include <vector>

#include "core/communicator.h"
#include "distributed/channel.h"
#include "plait/distributed.h"

namespace plait::distributed {

/// All groups share the job's one channel, on which each pair of processes keeps one order.
class MpiCommunicator final : public Communicator {
 public:
  /// `members` are ranks in the job, and this process is one of them.
  MpiCommunicator(Channel& channel, std::vector<int> members);

  /// Null for a group of one.
  static std::shared_ptr<const MpiCommunicator> of(const Group& group) {
    return group.communicator_;
  }

  int rank() const override { return rank_; }
  int size() const override { return static_cast<int>(members_.size()); }
  const std::vector<int>& members() const override { return members_; }
  Channel& channel() const { return channel_; }

  std::unique_ptr<Kernel> prepare(CollectiveKind kind, int peer,
                                  const KernelLayouts& layouts) const override;

 private:
  Channel& channel_;
  std::vector<int> members_;
  int rank_;
};

}  // namespace plait::distributed
