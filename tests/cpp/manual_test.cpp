// The public API as docs/reference/cpp.md shows it. Each snippet of that page is a part of this
// file.
#include <doctest/doctest.h>
#include <plait/plait.h>
#include <unistd.h>

#include <future>
#include <sstream>

namespace {

using namespace plait;
using Floats = std::vector<float>;

Floats floats(const Array& array) { return array.to_vector<float>(); }

/// A file that is removed with it.
struct Scratch {
  std::filesystem::path path =
      std::filesystem::temp_directory_path() / ("plait_manual_" + std::to_string(getpid()));
  ~Scratch() { std::filesystem::remove(path); }
};

TEST_CASE("arrays are made, combined, printed and read") {
  std::ostringstream out;
  const Array a = Array::from<float>({1, 2, 3, 4, 5, 6}, {2, 3});
  Array b = where(a > 2, a * 0.5, 0);                   // Numbers take the array's dtype.
  b += index(a, {Range{}, Range{.step = -1}});          // a[:, ::-1]
  out << sum(b, 1);                                     // array([7.5, 22.5], dtype=float32)
  const std::vector<float> all = b.to_vector<float>();  // In row-major order.
  const double largest = max(b).item().to_double();
  CHECK(out.str() == "array([7.5, 22.5], dtype=float32)");
  CHECK(all == Floats{3, 2, 2.5, 8, 7.5, 7});
  CHECK(largest == 8);

  Array c = a;
  c -= 1;
  c *= 4;
  c /= 2;
  CHECK(floats(c % -4) == Floats{0, -2, 0, -2, 0, -2});
  CHECK(floats(a) == Floats{1, 2, 3, 4, 5, 6});
  CHECK(to_string(((~(a > 2) | (a > 5)) ^ (a < 2)) & (a > 0)) ==
        "array([[False, True, False],\n       [False, False, True]], dtype=bool)");
}

// A pointer converts to bool, so without care `a + "1"` would add true.
static_assert(std::is_convertible_v<bool, Operand> && !std::is_convertible_v<const char*, Operand>);

TEST_CASE("transforms take lambdas of arrays, and nest") {
  const auto cube = [](const Array& x) { return x * x * x; };
  const auto curvature = compile(vmap(grad(grad(cube))));
  const Array y = curvature(Array::from<float>({1, 2, 3}));  // 6, 12, 18
  CHECK(floats(y) == Floats{6, 12, 18});
  CHECK(floats(curvature(y)) == Floats{36, 72, 108});
  CHECK(curvature.explain().traces == 1);

  CHECK(floats(vjp(cube, {y}, {ones({3})}).derivatives[0]) == Floats{108, 432, 972});
  CHECK(floats(jvp(cube, {Array(2.0)}, {Array(0.5)}).derivatives[0]) == Floats{6});
  CHECK(floats(grad(checkpoint(cube))(Array(2.0))) == Floats{12});
  CHECK_THROWS_AS(vjp(cube, {y, y}, {y}), std::invalid_argument);
}

TEST_CASE("a training step takes a list of weights and gives it back") {
  const auto loss = [](const Arrays& weights, const Array& x, const Array& target) {
    return mean(square(weights[0] * x + weights[1] - target));
  };
  const auto step = compile([=](Arrays weights, const Array& x, const Array& target) {
    const auto [value, gradients] = value_and_grad(loss)(weights, x, target);
    for (std::size_t i = 0; i < weights.size(); ++i) weights[i] -= 0.5 * gradients[i];
    return std::pair(value, weights);
  });
  const Array x = Array::from<float>({-1, 1});
  const auto [value, weights] = step({Array(0.0), Array(0.0)}, x, 3 * x + 2);
  CHECK(floats(value) == Floats{13});
  CHECK(floats(stack(weights)) == Floats{3, 2});
}

TEST_CASE("a list may stand anywhere among parameters and results") {
  const auto rotate = [](const Array& first, const Arrays& middle, const Array& last) {
    return std::tuple(last, first, middle);
  };
  const Array rows = Array::from<float>({1, 2});
  const auto [last, first, middle] =
      vmap(rotate, {0, 0, std::nullopt, 0})(rows, {rows * 2, Array(7.0)}, -rows);
  CHECK(floats(concatenate({last, first, concatenate(middle)})) ==
        Floats{-1, -2, 1, 2, 2, 4, 7, 7});
  CHECK(compile([] { return std::array{ones({1}), zeros({1})}; })()[1].item() == Scalar(0.0));
}

TEST_CASE("control flow takes lambdas") {
  const Array x = Array::from<float>({1, 2, 3});
  const auto halve = [](const Array& a) { return a / 2; };
  const auto negate = [](const Array& a) { return -a; };
  const Array chosen = cond(sum(x) > 5, halve, negate, x);

  const Array small = while_loop([](const Array& a) { return max(a) > 1; }, halve, x);

  const auto add_row = [](const Array& total, const Array& row) {
    return std::pair(total + row, total);
  };
  const auto [total, before] = scan(add_row, Array(0.0), x);  // 6, and 0, 1, 3
  CHECK(floats(chosen) == Floats{0.5, 1, 1.5});
  CHECK(floats(small) == Floats{0.25, 0.5, 0.75});
  CHECK(floats(total) == Floats{6});
  CHECK(floats(before) == Floats{0, 1, 3});
}

TEST_CASE("arrays and functions go through files") {
  const Scratch file;
  const auto& path = file.path;
  save_safetensors(path, {.arrays = {{"scale", Array::from<float>({2, 3})}}});
  const Array scale = load_safetensors(path).arrays.at("scale");

  export_function(path, [=](const Array& x) { return x * scale; }, {zeros({2})});
  const ImportedFunction scaled = import_function(path);
  const Array y = scaled({ones({2})})[0];  // 2, 3
  CHECK(floats(y) == Floats{2, 3});
}

TEST_CASE("an exporter holds several signatures, and survives a function that fails") {
  const Scratch file;
  Exporter exporter(file.path, "two signatures");
  exporter.add([](const Arrays& x) { return Arrays{sum(square(x[0]))}; }, {zeros({2})});
  CHECK_THROWS_AS(
      exporter.add([](const Arrays& x) { return Arrays{Array(x[0].item())}; }, {zeros({})}),
      TraceError);
  exporter.add([](const Arrays&, const Keywords& named) { return Arrays{-named.at("x")}; }, {},
               {{"x", zeros({})}});
  CHECK_FALSE(std::filesystem::exists(file.path));
  exporter.close();

  const ImportedFunction imported = import_function(file.path);
  CHECK(imported.metadata() == "two signatures");
  CHECK(floats(grad(imported)({Array::from<float>({1, 4})})[0]) == Floats{2, 8});
  CHECK(floats(imported({}, {{"x", Array(5.0)}})[0]) == Floats{-5});
  CHECK_THROWS_AS(imported({Array(5.0)}), std::invalid_argument);
}

TEST_CASE("threads share compiled and imported functions, and each gets its own errors") {
  const Scratch file;
  const Array table = arange(0.0, 4096.0);
  eval({table});
  const auto lookup = [=](const Array& scale, const Array& id) { return take(table * scale, id); };
  export_function(file.path, lookup, {Array(1.0), Array(0)});
  const ImportedFunction imported = import_function(file.path);
  const auto slope = compile(grad(lookup));

  const auto count_faults = [&](int thread) {
    int faults = 0;
    for (int id = thread; id < 400; id += 4) {
      faults += imported({Array(2.0), Array(id)})[0].item() != Scalar(2.0 * id);
      faults += slope(Array(2.0), Array(id)).item() != Scalar(1.0 * id);
      try {
        eval(imported({Array(2.0), Array(id) + 5000}));
        ++faults;
      } catch (const std::out_of_range& error) {
        faults += std::string(error.what()).find(std::to_string(id + 5000)) == std::string::npos;
      }
    }
    return faults;
  };
  std::vector<std::future<int>> threads;
  for (int thread = 0; thread < 4; ++thread) {
    threads.push_back(std::async(std::launch::async, count_faults, thread));
  }
  for (auto& thread : threads) CHECK(thread.get() == 0);
  CHECK(slope.explain().traces <= threads.size());
}

TEST_CASE("threads that draw at once each have a global key") {
  const auto noisy = compile([](const Array& x) { return x + random::normal({2}); });
  const auto draws = [&](int seed) {
    random::seed(seed);
    Floats all;
    for (int draw = 0; draw < 100; ++draw) all.push_back(floats(noisy(random::normal({2})))[0]);
    return all;
  };
  std::vector<std::future<Floats>> threads;
  for (int seed = 0; seed < 4; ++seed) {
    threads.push_back(std::async(std::launch::async, draws, seed));
  }
  for (int seed = 0; seed < 4; ++seed) CHECK(threads[seed].get() == draws(seed));

  const auto unseeded = [] { return floats(random::normal({4})); };
  const Floats first = std::async(std::launch::async, unseeded).get();
  CHECK(std::async(std::launch::async, unseeded).get() != first);
}

TEST_CASE("the number of threads can be set, and changes no result") {
  const int before = thread_count();
  const Array x = random::normal({256, 256}, Dtype::Float32, {}, {}, random::key(0));
  set_thread_count(1);
  const Floats alone = floats(matmul(x, x));
  set_thread_count(3);
  CHECK(thread_count() == 3);
  CHECK(floats(matmul(x, x)) == alone);
  CHECK_THROWS_AS(set_thread_count(0), std::invalid_argument);
  set_thread_count(before);
}

}  // namespace
