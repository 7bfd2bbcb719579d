// Agreeing on an operation, and moving its bytes.
//
// Every message is started without blocking, and polled here, because MPI's own waits spin.
#include "distributed/channel.h"

#include <algorithm>
#include <chrono>
#include <thread>

#include "core/error.h"
#include "core/host.h"
#include "core/locking.h"

namespace plait::distributed {
namespace {

using namespace std::chrono_literals;

/// The copies that `send` may hold before it waits for their receivers.
constexpr std::size_t most_posted_bytes = std::size_t{1} << 30;

}  // namespace

std::uint64_t fingerprint(const std::string& text) {
  std::uint64_t hash = 0xcbf29ce484222325;
  for (const char byte : text) hash = (hash ^ static_cast<unsigned char>(byte)) * 0x100000001b3;
  return hash;
}

Label::Label(const std::string& description) : fingerprint(distributed::fingerprint(description)) {
  description.copy(start.data(), start.size() - 1);
}

Channel::Channel(Mpi& mpi, std::int64_t message_bytes)
    : mpi_(mpi),
      message_bytes_(message_bytes),
      sent_headers_(mpi.size()),
      received_headers_(mpi.size()) {}

/// Yields at first, and then sleeps for a small part of the time that it has already waited.
template <class Condition>
void Channel::wait_until(const Condition& is_met, bool is_interruptible) {
  const auto start = std::chrono::steady_clock::now();
  while (true) {
    posted_.remove_if([&](Posted& posted) {
      const bool is_done = test_all(posted.requests);
      if (is_done) posted_bytes_ -= posted.bytes.size();
      return is_done;
    });
    if (is_met()) return;
    const auto waited = std::chrono::steady_clock::now() - start;
    if (waited < 200us) {
      std::this_thread::yield();
      continue;
    }
    if (is_interruptible && has_host_) interruption_point();
    // Data moves only while MPI is being called, so a transfer sleeps only briefly.
    const std::chrono::nanoseconds longest = is_interruptible ? 1ms : 20us;
    std::this_thread::sleep_for(std::min<std::chrono::nanoseconds>(waited / 16, longest));
  }
}

bool Channel::test_all(Requests& requests) {
  std::erase_if(requests, [&](Mpi::Request request) { return mpi_.is_done(request); });
  return requests.empty();
}

void Channel::check(const Label& label, const PeerBuffers& buffers) const {
  const Header& header = received_headers_[buffers.peer];
  if (header.label.fingerprint != label.fingerprint) {
    fail<std::runtime_error>("distributed", "rank ", rank(), " has come to ", label.start.data(),
                             ", but rank ", buffers.peer, " to ", header.label.start.data(),
                             ". Ranks must make the same collectives in the same order.");
  }
  if (header.bytes != buffers.incoming.size()) {
    fail<std::runtime_error>("distributed", "in ", label.start.data(), ", rank ", rank(),
                             " expects ", buffers.incoming.size(), " bytes from rank ",
                             buffers.peer, ", which sends ", header.bytes);
  }
}

void Channel::handshake(const Label& label, const std::vector<PeerBuffers>& peers, bool is_mutual) {
  Requests sends;
  std::vector<std::pair<const PeerBuffers*, Mpi::Request>> awaited;
  for (const PeerBuffers& buffers : peers) {
    const int peer = buffers.peer;
    sent_headers_[peer] = {label, buffers.outgoing.size()};
    if (peer == rank()) {
      received_headers_[peer] = sent_headers_[peer];
      check(label, buffers);
      continue;
    }
    awaited.emplace_back(
        &buffers,
        mpi_.start_receiving(std::as_writable_bytes(std::span(&received_headers_[peer], 1)), peer));
    if (is_mutual) {
      sends.push_back(mpi_.start_sending(std::as_bytes(std::span(&sent_headers_[peer], 1)), peer));
    }
  }
  const auto all_agree = [&] {
    std::erase_if(awaited, [&](const auto& item) {
      const bool has_come = mpi_.is_done(item.second);
      if (has_come) check(label, *item.first);
      return has_come;
    });
    return test_all(sends) && awaited.empty();
  };
  wait_until(all_agree, true);
}

void Channel::start_sending(std::span<const std::byte> bytes, int peer, Requests& requests) {
  for (std::size_t at = 0; at < bytes.size(); at += message_bytes_) {
    requests.push_back(
        mpi_.start_sending(bytes.subspan(at, std::min(message_bytes_, bytes.size() - at)), peer));
  }
  bytes_sent_ += static_cast<std::int64_t>(bytes.size());
}

void Channel::exchange(const Label& label, const std::vector<PeerBuffers>& peers) {
  handshake(label, peers, true);
  transfer(peers);
}

void Channel::transfer(const std::vector<PeerBuffers>& peers) {
  Requests requests;
  for (const auto& [peer, outgoing, incoming] : peers) {
    if (peer == rank()) continue;
    for (std::size_t at = 0; at < incoming.size(); at += message_bytes_) {
      requests.push_back(mpi_.start_receiving(
          incoming.subspan(at, std::min(message_bytes_, incoming.size() - at)), peer));
    }
    start_sending(outgoing, peer, requests);
  }
  for (const auto& [peer, outgoing, incoming] : peers) {
    if (peer == rank() && outgoing.data() != incoming.data()) {
      std::ranges::copy(outgoing, incoming.begin());
    }
  }
  // An interrupt would free memory that MPI is using, and the peers are known to be here.
  wait_until([&] { return test_all(requests); }, false);
}

void Channel::send(const Label& label, int peer, std::span<const std::byte> bytes) {
  wait_until([&] { return posted_bytes_ < most_posted_bytes; }, true);
  posted_.push_back({{label, bytes.size()}, {bytes.begin(), bytes.end()}, {}});
  Posted& posted = posted_.back();
  posted_bytes_ += bytes.size();
  posted.requests.push_back(mpi_.start_sending(std::as_bytes(std::span(&posted.header, 1)), peer));
  start_sending(posted.bytes, peer, posted.requests);
  // What is still posted moves only during later calls, so a receiver that is ready is served now.
  const auto deadline = std::chrono::steady_clock::now() + 20ms + bytes.size() * 1ns;
  wait_until([&] { return posted_.empty() || std::chrono::steady_clock::now() > deadline; }, false);
}

void Channel::receive(const Label& label, int peer, std::span<std::byte> bytes) {
  const std::vector<PeerBuffers> buffers = {{peer, {}, bytes}};
  handshake(label, buffers, false);
  transfer(buffers);
}

void Channel::leave() {
  has_host_ = false;
  std::vector<PeerBuffers> nothing;
  nothing.reserve(size());
  for (int peer = 0; peer < size(); ++peer) nothing.push_back({peer, {}, {}});
  handshake(Label("its exit"), nothing, true);
  wait_until([&] { return posted_.empty(); }, true);
}

}  // namespace plait::distributed
