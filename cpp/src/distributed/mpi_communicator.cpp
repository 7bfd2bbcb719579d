// The kernels of the collectives.
//
// MPI only moves bytes. Reductions are done by the CPU's own kernel, so they take every dtype.
#include "distributed/mpi_communicator.h"

#include <algorithm>

#include "core/buffer.h"
#include "core/error.h"
#include "core/sequences.h"

namespace plait::distributed {
namespace {

using enum CollectiveKind;

/// Where the block of each rank starts in an array, and then where the last one ends, in bytes.
class Blocks {
 public:
  /// Of nearly equal numbers of elements.
  static Blocks even(const Layout& layout, int ranks) {
    const std::int64_t count = element_count(layout.shape);
    std::vector<std::int64_t> counts(ranks, count / ranks);
    for (int rank = 0; rank < count % ranks; ++rank) ++counts[rank];
    return {counts, size_of(layout.dtype)};
  }

  Blocks(std::span<const std::int64_t> counts, std::int64_t bytes_each) : starts_(1) {
    for (const std::int64_t count : counts) starts_.push_back(starts_.back() + count * bytes_each);
  }

  std::size_t bytes(int rank) const { return starts_[rank + 1] - starts_[rank]; }
  std::size_t total() const { return starts_.back(); }

  template <class Byte>
  std::span<Byte> of(int rank, Byte* array) const {
    return {array + starts_[rank], bytes(rank)};
  }

 private:
  std::vector<std::size_t> starts_;
};

std::size_t bytes_of(const Layout& layout) { return byte_count({layout.shape, layout.dtype}); }

class CollectiveKernel : public Kernel {
 public:
  CollectiveKernel(MpiCommunicator group, const std::string& description)
      : group(std::move(group)), label(description + in_group(this->group)) {}

 protected:
  /// `outgoing` and `incoming` give the bytes for a rank in the group.
  template <class Outgoing, class Incoming>
  std::vector<PeerBuffers> peer_buffers(const Outgoing& outgoing, const Incoming& incoming) const {
    std::vector<PeerBuffers> all;
    all.reserve(group.size());
    // Each starts with its successor, so that not all send to rank 0 at once.
    for (int step = 1; step <= group.size(); ++step) {
      const int rank = (group.rank() + step) % group.size();
      all.push_back({group.members()[rank], outgoing(rank), incoming(rank)});
    }
    return all;
  }

  MpiCommunicator group;
  Label label;

 private:
  static std::string in_group(const MpiCommunicator& group) {
    const std::vector<int>& members = group.members();
    if (group.size() == group.channel().size() && std::ranges::is_sorted(members)) return "";
    return " among the ranks " + to_string(Shape(members.begin(), members.end()));
  }
};

std::string describe(CollectiveKind kind, const Layout& operand) {
  return text(name_of(kind), " of ", ArrayType{operand.shape, operand.dtype});
}

/// A reduce-scatter: each rank reduces one block of the array, in the order of the ranks. Unless it
/// is a SumScatter, they then gather the blocks. Each byte so leaves a rank at most twice, however
/// many there are.
class ReduceKernel final : public CollectiveKernel {
 public:
  ReduceKernel(const MpiCommunicator& group, CollectiveKind kind, const Layout& operand)
      : CollectiveKernel(group, describe(kind, operand)),
        blocks_(Blocks::even(operand, group.size())),
        own_bytes_(blocks_.bytes(group.rank())),
        terms_bytes_((own_bytes_ * group.size() / Buffer::alignment + 1) * Buffer::alignment),
        gathers_(kind != SumScatter) {
    if (own_bytes_ == 0) return;
    const auto count = static_cast<std::int64_t>(own_bytes_) / size_of(operand.dtype);
    const Layout terms = row_major_layout({{group.size(), count}, operand.dtype});
    const Layout result = row_major_layout({{1, count}, operand.dtype});
    reduce_ = cpu_backend().prepare(Reduce{combiner_of(kind, operand.dtype), {0}},
                                    {{&terms, 1}, {&result, 1}});
  }

  std::size_t workspace_bytes() const override {
    return terms_bytes_ + (reduce_ ? reduce_->workspace_bytes() : 0);
  }

  void run(const KernelArguments& arguments) const override {
    std::byte* const terms = arguments.workspace;
    std::byte* const output = arguments.outputs[0];
    std::byte* const own = gathers_ ? blocks_.of(group.rank(), output).data() : output;
    group.channel().exchange(
        label,
        peer_buffers([&](int rank) { return blocks_.of(rank, arguments.inputs[0]); },
                     [&](int rank) { return std::span(terms + rank * own_bytes_, own_bytes_); }));
    const std::byte* const operand = terms;
    if (reduce_) reduce_->run({{&operand, 1}, {&own, 1}, terms + terms_bytes_});
    if (!gathers_) return;
    group.channel().transfer(peer_buffers([&](int /*rank*/) { return std::span(own, own_bytes_); },
                                          [&](int rank) { return blocks_.of(rank, output); }));
  }

 private:
  static Combiner combiner_of(CollectiveKind kind, Dtype dtype) {
    if (kind == AllMin) return Combiner::Min;
    return kind == AllMax || dtype == Dtype::Bool ? Combiner::Max : Combiner::Sum;
  }

  Blocks blocks_;
  std::size_t own_bytes_;
  std::size_t terms_bytes_;
  bool gathers_;
  std::unique_ptr<Kernel> reduce_;
};

/// AllToAll, and AllGather, in which every rank is sent the same.
class BlockKernel final : public CollectiveKernel {
 public:
  BlockKernel(const MpiCommunicator& group, CollectiveKind kind, const KernelLayouts& layouts)
      : CollectiveKernel(group, describe(kind, layouts.inputs[0])),
        blocks_(Blocks::even(layouts.outputs[0], group.size())),
        gathers_(kind == AllGather) {}

  void run(const KernelArguments& arguments) const override {
    group.channel().exchange(
        label,
        peer_buffers([&](int rank) { return blocks_.of(gathers_ ? 0 : rank, arguments.inputs[0]); },
                     [&](int rank) { return blocks_.of(rank, arguments.outputs[0]); }));
  }

 private:
  Blocks blocks_;
  bool gathers_;
};

class RowsKernel final : public CollectiveKernel {
 public:
  RowsKernel(const MpiCommunicator& group, const ArrayType& row, const KernelLayouts& layouts)
      : CollectiveKernel(group, text("exchange_rows with rows of ", row)),
        row_bytes_(byte_count(row)),
        rows_(layouts.inputs[0].shape[0]),
        capacity_(layouts.outputs[0].shape[0]) {}

  void run(const KernelArguments& arguments) const override {
    const Blocks sent = checked_blocks("send", arguments.inputs[1], rows_);
    const Blocks received = checked_blocks("receive", arguments.inputs[2], capacity_);
    std::byte* const output = arguments.outputs[0];
    std::fill(output + received.total(), output + capacity_ * row_bytes_, std::byte{0});
    group.channel().exchange(
        label, peer_buffers([&](int rank) { return sent.of(rank, arguments.inputs[0]); },
                            [&](int rank) { return received.of(rank, output); }));
  }

 private:
  Blocks checked_blocks(const char* verb, const std::byte* memory, std::int64_t room) const {
    const std::span counts(reinterpret_cast<const std::int64_t*>(memory), group.size());
    std::int64_t left = room;
    for (const std::int64_t count : counts) {
      if (count < 0 || count > left) {
        fail<std::out_of_range>("exchange_rows", "rank ", group.rank(), " is to ", verb, " ",
                                to_string(Shape(counts.begin(), counts.end())),
                                " rows, but the counts must not be negative, nor add up to more ",
                                "than the ", room, " that there is room for");
      }
      left -= count;
    }
    return {counts, row_bytes_};
  }

  std::int64_t row_bytes_;
  std::int64_t rows_;
  std::int64_t capacity_;
};

/// Send and Receive.
class TransferKernel final : public CollectiveKernel {
 public:
  TransferKernel(const MpiCommunicator& group, int peer, const Layout& array)
      : CollectiveKernel(group, text("a transfer of ", ArrayType{array.shape, array.dtype})),
        peer_(group.members()[peer]),
        bytes_(bytes_of(array)) {}

  void run(const KernelArguments& arguments) const override {
    if (arguments.outputs.empty()) {
      group.channel().send(label, peer_, {arguments.inputs[0], bytes_});
    } else {
      group.channel().receive(label, peer_, {arguments.outputs[0], bytes_});
    }
  }

 private:
  int peer_;
  std::size_t bytes_;
};

}  // namespace

MpiCommunicator::MpiCommunicator(Channel& channel, std::vector<int> members)
    : channel_(channel),
      members_(std::move(members)),
      rank_(static_cast<int>(std::ranges::find(members_, channel.rank()) - members_.begin())) {}

std::unique_ptr<Kernel> MpiCommunicator::prepare(CollectiveKind kind, int peer,
                                                 const KernelLayouts& layouts) const {
  switch (kind) {
    case AllSum:
    case AllMax:
    case AllMin:
    case SumScatter: return std::make_unique<ReduceKernel>(*this, kind, layouts.inputs[0]);
    case AllGather:
    case AllToAll: return std::make_unique<BlockKernel>(*this, kind, layouts);
    case ExchangeRows: {
      const Layout& rows = layouts.inputs[0];
      return std::make_unique<RowsKernel>(*this, ArrayType{part_of(rows.shape, 1), rows.dtype},
                                          layouts);
    }
    case Send: return std::make_unique<TransferKernel>(*this, peer, layouts.inputs[0]);
    case Receive: break;
  }
  return std::make_unique<TransferKernel>(*this, peer, layouts.outputs[0]);
}

}  // namespace plait::distributed
