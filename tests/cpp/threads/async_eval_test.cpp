// Evaluations in the background, beside threads that build on them and evaluate.
#include <doctest/doctest.h>

#include <thread>

#include "graph/node.h"
#include "together.h"

namespace plait {
namespace {

TEST_CASE("Threads each extend a graph that the background is evaluating") {
  const int threads = thread_count();
  set_thread_count(2);
  const Function doubled = compile([](const Arrays& x) { return Arrays{x[0] * 2}; });
  const auto pipeline = [&] {
    Array x = zeros({1, 512, 128});
    for (int step = 0; step < 40; ++step) {
      for (int layer = 0; layer < 3; ++layer) {
        // With a scale of zero, the rotation changes nothing.
        x = doubled({fast::rope(x + 1, 128, false, 10000, 0, step)})[0] / 2;
      }
      async_eval({x});
    }
    CHECK(x.to_vector<float>() == std::vector<float>(x.size(), 120));
  };
  run_together(
      {pipeline, pipeline, [] { CHECK(sum(ones({500000})).to_vector<float>()[0] == 500000); }});
  set_thread_count(threads);
}

TEST_CASE("A thread does not end before the work that it started") {
  const int threads = thread_count();
  set_thread_count(2);
  Array x = ones({256, 256});
  for (int step = 0; step < 20; ++step) x = matmul(x, eye(256));
  std::thread([&] { async_eval({x}); }).join();
  CHECK(x.value()->storage() != nullptr);
  set_thread_count(threads);
}

}  // namespace
}  // namespace plait
