// Joining the job, sharing the cores, and making sure that no exit leaves the others waiting.
#include "distributed/job.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <limits>
#include <mutex>
#include <thread>

#include "core/error.h"
#include "core/locking.h"
#include "graph/communication.h"
#include "graph/materialize.h"
#include "plait/cpu.h"
#include "plait/distributed.h"

namespace plait::distributed {
namespace {

std::int64_t choose_message_bytes() {
  const std::string value = environment_variable("PLAIT_MPI_MESSAGE_BYTES");
  if (value.empty()) return std::int64_t{1} << 30;
  int bytes = 0;
  const char* const end = value.data() + value.size();
  if (std::from_chars(value.data(), end, bytes).ptr != end || bytes < 1) {
    fail("distributed.init", "PLAIT_MPI_MESSAGE_BYTES is \"", value,
         "\", but must be a whole number from 1 to ", std::numeric_limits<int>::max());
  }
  return bytes;
}

struct Job {
  Job(std::unique_ptr<Mpi> started, std::int64_t message_bytes)
      : mpi(std::move(started)), channel(*mpi, message_bytes) {}

  std::unique_ptr<Mpi> mpi;
  Channel channel;
  pid_t process = ::getpid();
};

std::atomic<Job*> joined_job = nullptr;  // Never destroyed: it is needed while the process exits.

/// A forked child has a copy of the job, but no part in it.
Job* running_job() {
  Job* const job = joined_job;
  return job != nullptr && job->process == ::getpid() && job->mpi->is_running() ? job : nullptr;
}

/// A launcher that ends a job drops the output that it has not yet passed on.
void flush_output() {
  std::fflush(nullptr);
  std::this_thread::sleep_for(std::chrono::milliseconds(200));
}

[[noreturn]] void end_job(Job& job, int status, const std::string& reason) {
  std::fprintf(stderr, "plait: rank %d of %d ends the job: %s\n", job.mpi->rank(), job.mpi->size(),
               reason.c_str());
  flush_output();
  job.mpi->abort(status);
  std::_Exit(status);
}

/// Each launcher needs some help with a process that fails before it has joined.
void leave_before_joining(int status) {
  if (joined_job != nullptr || status == 0) return;
  const std::optional<Launcher> launcher = find_launcher();
  if (!launcher || launcher->size == 1 || !find_launcher_daemon()) return;
  std::fprintf(stderr, "plait: a rank ends the job: it exits with status %d before joining\n",
               status);
  flush_output();
  if (launcher->abi == Abi::OpenMpi) {
    // Its launcher can deadlock if the others are just connecting to it, as they likely are now.
    std::this_thread::sleep_for(std::chrono::seconds(2));
    return;
  }
  // MPICH's takes no notice of the status, but does end the job for a process that dies of a
  // signal.
  std::signal(SIGTERM, SIG_DFL);
  std::raise(SIGTERM);
}

void leave_job(int status) {
  Job* const job = running_job();
  if (job == nullptr) return;
  if (status != 0) end_job(*job, status, text("it exits with status ", status));
  if (communication_has_failed()) end_job(*job, 1, "a collective did not finish");
  try {
    job->channel.leave();
    job->mpi->finalize();
  } catch (const std::exception& error) {
    end_job(*job, 1, error.what());
  }
}

/// Without glibc the status is not known, and the peers notice at their next collective.
template <void (*Handler)(int)>
void call_at_exit() {
#if defined(__GLIBC__)
  ::on_exit([](int status, void* /*unused*/) { Handler(status); }, nullptr);
#else
  std::atexit([] { Handler(0); });
#endif
}

/// The same number in processes that may run on the same cores of the same host.
std::uint64_t identify_cores() {
  std::array<char, 256> host{};
  ::gethostname(host.data(), host.size() - 1);
  std::string identity = host.data();
#if defined(__linux__)
  cpu_set_t cores;
  if (::sched_getaffinity(0, sizeof cores, &cores) == 0) {
    identity.append(reinterpret_cast<const char*>(&cores), sizeof cores);
  }
#endif
  return fingerprint(identity);
}

/// Divides the threads by the number of ranks that have the same cores.
void share_cores(Channel& channel, std::int64_t message_bytes) {
  const std::uint64_t own = identify_cores();
  std::vector<std::uint64_t> all(channel.size());
  std::vector<PeerBuffers> peers;
  peers.reserve(all.size());
  for (int peer = 0; peer < channel.size(); ++peer) {
    peers.push_back({peer, std::as_bytes(std::span(&own, 1)),
                     std::as_writable_bytes(std::span(&all[peer], 1))});
  }
  channel.exchange(Label(text("init with messages of ", message_bytes, " bytes")), peers);
  if (!environment_variable("PLAIT_NUM_THREADS").empty()) return;
  set_thread_count(std::max(1, thread_count() / static_cast<int>(std::ranges::count(all, own))));
}

void join(const Launcher& launcher) {
  const auto refuse = [&](const auto&... reason) {
    fail<std::runtime_error>("distributed.init", "the launcher started ", launcher.size,
                             " processes (", launcher.evidence, "), but ", reason...);
  };
  const std::int64_t message_bytes = choose_message_bytes();
  Library library{};
  try {
    library = load_library(launcher.abi);
  } catch (const std::runtime_error& error) {
    refuse(error.what());
  }
  std::unique_ptr<Mpi> mpi = start_mpi(library);
  if (mpi->size() != launcher.size) {
    refuse(library.path, " connects ", mpi->size(),
           ". Set PLAIT_MPI_LIBRARY to the library that came with the launcher.");
  }
  joined_job = new Job(std::move(mpi), message_bytes);
  call_at_exit<leave_job>();  // Only now, so that it runs before the library's own handlers.
  share_cores(joined_job.load()->channel, message_bytes);
}

}  // namespace

void watch_for_early_exit() { call_at_exit<leave_before_joining>(); }

Channel* job_channel() {
  static InterruptibleMutex& joining = InterruptibleMutex::make();
  const std::scoped_lock lock(joining);
  if (joined_job == nullptr) {
    const std::optional<Launcher> launcher = find_launcher();
    if (!launcher || launcher->size == 1) return nullptr;
    join(*launcher);
  }
  return &joined_job.load()->channel;
}

bool is_available() {
  const std::optional<Launcher> launcher = find_launcher();
  try {
    load_library(launcher ? launcher->abi : std::nullopt);
  } catch (const std::runtime_error&) {
    return false;
  }
  return true;
}

void synchronize() {
  if (running_job() != nullptr) materialize_communication();
}

void abort_job(int status) {
  if (Job* const job = running_job()) end_job(*job, status, "it has failed");
}

std::int64_t bytes_sent() {
  const Job* const job = joined_job;
  return job != nullptr ? job->channel.bytes_sent() : 0;
}

}  // namespace plait::distributed
