// Where the global random key lives.
//
// A thread that sets a key has it to itself, so its numbers do not depend on what others draw. The
// rest follow the latest seed. They pass one key from hand to hand, so that a pool's numbers do not
// depend on which worker takes a task. One that finds the key taken starts a new stream.
#include "graph/random_state.h"

#include <pthread.h>

#include <array>
#include <atomic>
#include <random>
#include <utility>

#include "core/error.h"
#include "core/locking.h"
#include "graph/node.h"
#include "graph/trace.h"

namespace plait {
namespace {

/// Bits that look unrelated to both numbers, and are the same on every platform.
std::uint64_t mixed(std::uint64_t first, std::uint64_t second) {
  std::seed_seq sequence{first, first >> 32, second, second >> 32};
  std::array<std::uint32_t, 2> words{};
  sequence.generate(words.begin(), words.end());
  return std::uint64_t{words[0]} << 32 | words[1];
}

Array as_key(std::uint64_t bits) {
  return Array::from<std::uint32_t>(
      {static_cast<std::uint32_t>(bits >> 32), static_cast<std::uint32_t>(bits)});
}

Array fresh_key() {
  std::random_device entropy;
  return Array::from<std::uint32_t>({entropy(), entropy()});
}

/// Each child of a fork has another lineage, and mixes it into the keys that it inherited.
std::atomic<std::uint64_t> lineage = 0;
std::atomic<std::uint64_t> forks_since_seed = 0;
[[maybe_unused]] const int watches_forks = pthread_atfork(
    [] { ++forks_since_seed; }, nullptr, [] { lineage = mixed(lineage, forks_since_seed); });

/// What the threads share. The graph behind a key may hold objects of the host, so none is freed
/// under the lock that guards this.
struct Shared {
  std::uint64_t seeds = 0;  ///< How many there have been.
  std::uint64_t seed = 0;
  std::uint64_t streams = 0;  ///< Started from that seed.
  std::uint64_t own_lineage = 0;
  std::optional<Array> key;  ///< The one that is passed round, while no thread has it.
  /// The keys of threads that have ended, which could no longer release the host's objects. The
  /// next thread that needs a key frees them.
  Arrays retired;
};

Shared& shared() {
  static auto* const instance = new Shared;  // A thread may end while the process exits.
  return *instance;
}

class ThreadKey {
 public:
  ThreadKey() {
    Arrays unwanted;
    const ShortLock lock;
    unwanted.swap(shared().retired);
  }
  ThreadKey(const ThreadKey&) = delete;
  ThreadKey& operator=(const ThreadKey&) = delete;
  ~ThreadKey() {
    const ShortLock lock;
    shared().retired.push_back(std::move(key_));
  }

  /// If it has to take the shared key, it keeps that until the next seed.
  Array get() {
    take_shared_key();
    if (lineage_ != lineage) {
      set(emit(Map{ElementOp::BitwiseXor, Dtype::UInt32}, {key_, as_key(lineage)}));
    }
    return key_;
  }

  void set(Array key) {
    key_ = std::move(key);
    lineage_ = lineage;
  }

  void claim() { is_claimed_ = true; }

  /// Whether the thread was due to take the shared key, and now has it.
  bool take_shared_key() {
    if (is_claimed_) return false;
    std::optional<Array> key;
    std::optional<Array> inherited;
    std::uint64_t stream = 0;
    {
      const ShortLock lock;
      Shared& all = shared();
      if (std::exchange(seeds_seen_, all.seeds) == all.seeds) return false;
      if (std::exchange(all.own_lineage, lineage) != lineage) {
        all.seed = mixed(all.seed, lineage);
        inherited.swap(all.key);
      }
      key.swap(all.key);
      if (!key) stream = mixed(all.seed, ++all.streams);
    }
    set(key ? *key : as_key(stream));
    return true;
  }

  void return_shared_key() {
    const ShortLock lock;
    Shared& all = shared();
    if (std::exchange(seeds_seen_, 0) == all.seeds && !all.key) all.key = key_;
  }

 private:
  Array key_ = fresh_key();
  bool is_claimed_ = false;
  std::uint64_t seeds_seen_ = 0;
  std::uint64_t lineage_ = lineage;
};

ThreadKey& thread_key() {
  thread_local ThreadKey own;
  return own;
}

/// How many of the open traces lie at or outside the innermost key owner among the first `depth`.
std::size_t owner_depth(std::size_t depth) {
  while (depth > 0 && !open_traces()[depth - 1]->options().owns_key) --depth;
  return depth;
}

bool is_key_traced() { return owner_depth(open_traces().size()) > 0; }

Array key_seen_from(std::size_t depth) {
  depth = owner_depth(depth);
  if (depth == 0) return thread_key().get();
  Trace& owner = *open_traces()[depth - 1];
  if (!owner.key.current) {
    owner.key.current = owner.key.tracer = owner.options().kind == TraceKind::Abstract
                                               ? owner.placeholder(key_type())
                                               : owner.follow(key_seen_from(depth - 1));
  }
  return owner.key.current.value();
}

}  // namespace

Array global_key() { return key_seen_from(open_traces().size()); }

void set_global_key(Array key) {
  if (key.type() != key_type()) {
    fail("random", "a key is ", key_type(), ", but this array is ", key.type());
  }
  const std::size_t depth = owner_depth(open_traces().size());
  if (depth == 0) {
    thread_key().set(std::move(key));
  } else {
    key_seen_from(depth);  // A trace that writes the key takes it as an argument too.
    open_traces()[depth - 1]->key.current = std::move(key);
  }
}

void claim_global_key(Array key) {
  set_global_key(std::move(key));
  if (!is_key_traced()) thread_key().claim();
}

void seed_global_key(Array key, std::uint64_t seed) {
  claim_global_key(std::move(key));
  if (is_key_traced()) return;
  forks_since_seed = 0;
  std::optional<Array> unwanted;
  const ShortLock lock;
  Shared& all = shared();
  unwanted.swap(all.key);
  ++all.seeds;
  all.seed = seed;
  all.streams = 0;
  all.own_lineage = lineage;
}

void advance_global_key(const std::function<Array(const Array&)>& advance) {
  // Inside a trace the next key may depend on tracers, which must stay on their thread.
  const bool is_borrowed = open_traces().empty() && thread_key().take_shared_key();
  set_global_key(advance(global_key()));
  if (is_borrowed) thread_key().return_shared_key();
}

}  // namespace plait
