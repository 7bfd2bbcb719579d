// Checked exchanges of bytes, of any size, between the processes of the job.
//
// Before any data moves, each process tells the others which operation it has come to. So ranks
// that disagree, or one that has left, cause an error and not a hang or a wrong result.
#pragma once

#include <array>
#include <atomic>
#include <list>
#include <string>
#include <vector>

#include "distributed/mpi.h"

namespace plait::distributed {

/// What goes to one process, and comes from it. `peer` is its rank in the job, and may be our own.
struct PeerBuffers {
  int peer;
  std::span<const std::byte> outgoing;
  std::span<std::byte> incoming;
};

/// FNV-1a, which unlike std::hash is the same in every build.
std::uint64_t fingerprint(const std::string& text);

/// An operation, as the processes that take part must all describe it.
struct Label {
  Label() = default;
  explicit Label(const std::string& description);

  std::uint64_t fingerprint = 0;
  std::array<char, 112> start{};  ///< Of the description, for messages.
};

/// After it has thrown, all that may be done is to abort the job.
class Channel {
 public:
  /// No message will have more than `message_bytes`, which must be the same in every process.
  Channel(Mpi& mpi, std::int64_t message_bytes);

  int rank() const { return mpi_.rank(); }
  int size() const { return mpi_.size(); }
  std::int64_t bytes_sent() const { return bytes_sent_; }

  /// Waits for the peers to come to the same operation, and then transfers the buffers.
  void exchange(const Label& label, const std::vector<PeerBuffers>& peers);
  /// Goes on with an operation that `exchange` began.
  void transfer(const std::vector<PeerBuffers>& peers);

  /// Sends a copy, and does not wait for the receiver unless much is already on its way.
  void send(const Label& label, int peer, std::span<const std::byte> bytes);
  void receive(const Label& label, int peer, std::span<std::byte> bytes);

  /// Waits for every process to do the same. It never calls the host, which may have exited.
  void leave();

 private:
  struct Header {
    Label label;
    std::uint64_t bytes = 0;  ///< That follow it.
  };
  using Requests = std::vector<Mpi::Request>;
  struct Posted {
    Header header;
    std::vector<std::byte> bytes;
    Requests requests;
  };

  void handshake(const Label& label, const std::vector<PeerBuffers>& peers, bool is_mutual);
  void check(const Label& label, const PeerBuffers& buffers) const;
  void start_sending(std::span<const std::byte> bytes, int peer, Requests& requests);
  bool test_all(Requests& requests);
  template <class Condition>
  void wait_until(const Condition& is_met, bool is_interruptible);

  Mpi& mpi_;
  std::size_t message_bytes_;
  // These outlive a wait that is interrupted, since MPI still has their addresses.
  std::vector<Header> sent_headers_;
  std::vector<Header> received_headers_;
  std::list<Posted> posted_;
  std::size_t posted_bytes_ = 0;
  std::atomic<std::int64_t> bytes_sent_ = 0;
  bool has_host_ = true;
};

}  // namespace plait::distributed
