// Prints the float32 GFLOP/s and the GB/s of reading that this machine reaches on argv[1] threads.
#include <algorithm>
#include <array>
#include <chrono>
#include <cstdlib>
#include <iostream>
#include <thread>
#include <vector>

namespace {

#if defined(__AVX512F__)
constexpr int lanes = 16;
#elif defined(__AVX__)
constexpr int lanes = 8;
#else
constexpr int lanes = 4;
#endif
using Vector = float __attribute__((vector_size(lanes * sizeof(float))));

// Enough independent sums to fill the FMA pipelines, and few enough for sixteen registers.
constexpr int chains = 12;
constexpr long steps = 50'000'000;
// For each thread: far more than any cache holds.
constexpr std::size_t vectors_read = (std::size_t{512} << 20) / sizeof(Vector);
// One core keeps more reads in flight from several streams than from one.
constexpr std::size_t streams = 4;

volatile float sink = 0.5F;

void multiply_and_add() {
  const Vector factor = Vector{} + sink;
  std::array<Vector, chains> sums{};
  for (int chain = 0; chain < chains; ++chain) sums[chain] += static_cast<float>(chain);
  for (long step = 0; step < steps; ++step) {
#pragma GCC unroll 12
    for (Vector& sum : sums) sum = sum * factor + factor;
  }
  float total = 0;
  for (const Vector& sum : sums) {
    for (int lane = 0; lane < lanes; ++lane) total += sum[lane];
  }
  [[maybe_unused]] const volatile float kept = total;
}

void read(const std::vector<Vector>& memory) {
  constexpr std::size_t length = vectors_read / streams;
  Vector sum{};
  for (std::size_t index = 0; index < length; ++index) {
    Vector part{};
    for (std::size_t stream = 0; stream < streams; ++stream)
      part += memory[stream * length + index];
    sum += part;
  }
  [[maybe_unused]] const volatile Vector kept = sum;
}

template <class Work>
double best_seconds(int threads, const Work& work) {
  std::chrono::duration<double> best = std::chrono::hours(1);
  // The system may keep new threads on one core for a while, which would halve the figure.
  const auto end = std::chrono::steady_clock::now() + std::chrono::seconds(5);
  while (std::chrono::steady_clock::now() < end) {
    const auto start = std::chrono::steady_clock::now();
    std::vector<std::thread> team;
    team.reserve(threads);
    for (int thread = 0; thread < threads; ++thread) team.emplace_back(work, thread);
    for (std::thread& thread : team) thread.join();
    best = std::min<decltype(best)>(best, std::chrono::steady_clock::now() - start);
  }
  return best.count();
}

}  // namespace

int main(int count, char** arguments) {
  const int threads = count > 1 ? std::atoi(arguments[1]) : 1;
  const std::vector memory(threads, std::vector<Vector>(vectors_read, Vector{} + 1));
  const double computing = best_seconds(threads, [](int /*thread*/) { multiply_and_add(); });
  const double reading = best_seconds(threads, [&](int thread) { read(memory[thread]); });
  std::cout << 2.0 * lanes * chains * steps * threads / computing / 1e9 << ' '
            << 1.0 * sizeof(Vector) * vectors_read * threads / reading / 1e9 << '\n';
}
