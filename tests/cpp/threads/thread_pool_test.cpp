// The thread pool's promises: each task once, private scratch, exceptions, callers and forks.
#include "cpu/thread_pool.h"

#include <doctest/doctest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <stdexcept>
#include <thread>
#include <vector>

#include "plait/cpu.h"

namespace plait::cpu {
namespace {

bool runs_each_task_once(std::int64_t task_count) {
  std::vector<int> runs(static_cast<std::size_t>(task_count));
  parallel_for(task_count, thread_count(), [&](std::int64_t task, int) { ++runs.data()[task]; });
  return std::ranges::count(runs, 1) == task_count;
}

int usable_threads() { return std::min(thread_count(), processor_count()); }

/// Runs one task on each thread at once, and tells whether they all met.
template <class Body>
bool run_on_every_thread(const Body& body) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(30);
  std::atomic<int> arrived = 0;
  std::atomic<bool> met = true;
  parallel_for(usable_threads(), thread_count(), [&](std::int64_t, int thread) {
    ++arrived;
    while (arrived < usable_threads() && met) {
      if (std::chrono::steady_clock::now() > deadline) met = false;
      std::this_thread::yield();
    }
    body(thread);
  });
  return met;
}

TEST_CASE("Each task of a loop runs once") {
  for (std::int64_t count = 0; count < 300; ++count) CHECK(runs_each_task_once(count));
}

TEST_CASE("Ranges cover their items with the given grain") {
  std::vector<std::int64_t> ends(3);
  parallel_ranges(25, 10, thread_count(), [&](std::int64_t begin, std::int64_t end, int) {
    ends.data()[begin / 10] = end;
  });
  CHECK((ends == std::vector<std::int64_t>{10, 20, 25}));
}

TEST_CASE("Each range runs once, even if most of the threads that have a share never start") {
  for (const int threads : {1, 2, 3, 64, 200}) {
    for (const std::int64_t count : {0, 1, 2, 5, 63, 1000}) {
      std::vector<int> runs(static_cast<std::size_t>(count));
      parallel_ranges(count, 1, threads,
                      [&](std::int64_t begin, std::int64_t, int) { ++runs.data()[begin]; });
      CHECK(std::ranges::count(runs, 1) == count);
    }
  }
}

TEST_CASE("A thread takes its own share of the tasks first, and then what the others have left") {
  TaskShares shares(9, 3);
  std::vector<std::int64_t> by_second;
  std::vector<std::int64_t> by_third;
  shares.run(1, [&](std::int64_t task) {
    by_second.push_back(task);
    if (task == 4) shares.run(2, [&](std::int64_t other) { by_third.push_back(other); });
  });
  CHECK((by_second == std::vector<std::int64_t>{3, 4}));
  CHECK((by_third == std::vector<std::int64_t>{6, 7, 8, 0, 1, 2, 5}));
}

TEST_CASE("Sleeping threads wake up, each with a number of its own") {
  for (int round = 0; round < 3; ++round) {
    std::vector<int> uses(static_cast<std::size_t>(usable_threads()));
    CHECK(run_on_every_thread([&](int thread) { ++uses.at(static_cast<std::size_t>(thread)); }));
    CHECK(std::ranges::count(uses, 1) == usable_threads());
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
}

TEST_CASE("The count can be changed, but a loop takes no more threads than there are cores") {
  const int before = thread_count();
  for (const int count : {1, processor_count() + 5}) {
    set_thread_count(count);
    CHECK(thread_count() == count);
    std::atomic<int> extra = 0;
    parallel_for(200, 1024, [&](std::int64_t, int thread) {
      extra += thread >= usable_threads();
      std::this_thread::sleep_for(std::chrono::microseconds(20));
    });
    CHECK(extra == 0);
  }
  CHECK_THROWS_AS(set_thread_count(0), std::invalid_argument);
  set_thread_count(before);
}

TEST_CASE("Small work stays on the calling thread") {
  CHECK(threads_for(100) == 1);
  CHECK(threads_for(1e18) == thread_count());
  const auto caller = std::this_thread::get_id();
  std::atomic<int> on_caller = 0;
  parallel_for(1000, 1, [&](std::int64_t, int thread) {
    if (thread == 0 && std::this_thread::get_id() == caller) ++on_caller;
  });
  CHECK(on_caller == 1000);
}

TEST_CASE("An exception on any thread reaches the caller, and the pool goes on") {
  for (const int thrower : {0, usable_threads() - 1}) {
    const auto body = [&](int thread) {
      if (thread == thrower) throw std::out_of_range("from a task");
    };
    CHECK_THROWS_WITH_AS(run_on_every_thread(body), "from a task", std::out_of_range);
    CHECK(run_on_every_thread([](int) {}));
  }
}

TEST_CASE("Loops may nest, and may start from several threads at once") {
  std::atomic<int> successes = 0;
  const auto call = [&] {
    for (int round = 0; round < 200; ++round) {
      parallel_for(4, thread_count(), [&](std::int64_t, int) {
        if (runs_each_task_once(20)) ++successes;
      });
    }
  };
  std::vector<std::thread> callers;
  for (int caller = 0; caller < 4; ++caller) callers.emplace_back(call);
  for (std::thread& caller : callers) caller.join();
  CHECK(successes == 4 * 200 * 4);
}

TEST_CASE("The child of a fork gets threads of its own") {
  REQUIRE(run_on_every_thread([](int) {}));
  const pid_t child = fork();
  REQUIRE(child >= 0);
  if (child == 0) _exit(run_on_every_thread([](int) {}) ? 0 : 1);
  int status = -1;
  waitpid(child, &status, 0);
  CHECK(status == 0);
}

}  // namespace
}  // namespace plait::cpu
