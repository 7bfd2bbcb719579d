// An exported function is refused, or else it can be called: it gives results of the types that its
// steps promise, or an ordinary error.
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <fstream>
#include <functional>
#include <optional>
#include <random>
#include <stdexcept>

#include "core/host.h"
#include "graph/node.h"
#include "graph/trace.h"
#include "harness.h"
#include "io/checksum.h"
#include "io/function/container.h"
#include "io/function/description.h"
#include "mutation.h"
#include "plait/eval.h"
#include "plait/export.h"
#include "plait/linalg.h"
#include "plait/ops.h"

namespace plait::fuzz {
namespace {

// Offsets in the file, from docs/reference/formats.md.
constexpr std::size_t checksum_offset = 12;
constexpr std::size_t size_offset = 16;
constexpr std::size_t description_offset = 24;

// A valid function may take any time and memory, so only this much is run.
constexpr std::int64_t most_elements_run = 8192;
constexpr int most_iterations = 200;

/// Stops a loop as Ctrl-C would.
class ImpatientHost : public Host {
 public:
  void start() { iterations_ = 0; }
  void check_interrupt() override {
    if (++iterations_ > most_iterations) throw std::runtime_error("interrupted");
  }

 private:
  std::atomic<int> iterations_ = 0;
};

ImpatientHost impatient_host;

/// With the size and the checksum that let the reader go on to the content.
std::string sealed(std::string file) {
  const std::uint64_t size = file.size();
  if (size < description_offset) return file;
  const std::uint32_t checksum = io::crc32(std::string_view(file).substr(description_offset));
  std::memcpy(file.data() + checksum_offset, &checksum, sizeof checksum);
  std::memcpy(file.data() + size_offset, &size, sizeof size);
  return file;
}

std::optional<ImportedFunction> imported(const std::string& file) {
  const std::filesystem::path path =
      std::filesystem::temp_directory_path() / ("plait-fuzz-" + std::to_string(::getpid()));
  expect((std::ofstream(path, std::ios::binary) << file).flush().good(), "the file is written");
  std::optional<ImportedFunction> function;
  try {
    function = import_function(path);
  } catch (const std::runtime_error&) {
    function.reset();
  }
  std::filesystem::remove(path);
  return function;
}

Graph traced(const io::StoredGraph& stored) {
  const TraceScope trace({.kind = TraceKind::Abstract, .transform = "fuzz"});
  Arrays tracers;
  for (const ArrayType& type : stored.inputs) tracers.push_back(trace->placeholder(type));
  return extract(*trace, tracers, io::restore(stored, tracers)).graph;
}

bool is_small(const Graph& graph) {
  const auto has_few_elements = [](ArrayType type) {
    std::ranges::replace(type.shape, 0, 1);
    return element_count(type.shape) <= most_elements_run;
  };
  const auto has_small_bodies = [](const Equation& equation) {
    if (const auto* cond = std::get_if<Cond>(&equation.primitive)) {
      return is_small(*cond->if_true) && is_small(*cond->if_false);
    }
    if (const auto* loop = std::get_if<While>(&equation.primitive)) {
      return is_small(*loop->condition) && is_small(*loop->body);
    }
    const auto* scan = std::get_if<Scan>(&equation.primitive);
    return scan == nullptr || is_small(*scan->body);
  };
  return std::ranges::all_of(graph.types, has_few_elements) &&
         std::ranges::all_of(graph.equations, has_small_bodies);
}

/// Mostly zeros and ones, which are valid positions. Otherwise any bits at all.
Array argument_of(const ArrayType& type, std::mt19937& random) {
  const bool is_wild = type.dtype != Dtype::Bool && random() % 4 == 0;
  const Array array =
      Array::filled_by({type.shape, is_wild ? type.dtype : Dtype::UInt8}, [&](std::byte* elements) {
        const std::int64_t bytes = element_count(type.shape) * (is_wild ? size_of(type.dtype) : 1);
        std::generate_n(elements, bytes, [&] { return std::byte(random() % (is_wild ? 256 : 2)); });
      });
  return astype(array, type.dtype);
}

void call(const ImportedFunction& function, const io::Signature& signature, std::mt19937& random) {
  const Graph graph = traced(signature.graph);
  if (!is_small(graph)) return;
  Arrays arguments;
  for (const ArrayType& type : signature.parameters()) {
    arguments.push_back(argument_of(type, random));
  }
  eval(arguments);
  const std::size_t positional = arguments.size() - signature.keywords.size();
  Keywords keywords;
  for (const std::string& name : signature.keywords) {
    keywords.emplace(name, arguments[positional + keywords.size()]);
  }
  const std::size_t result_count = graph.outputs.size() - (signature.uses_random_key ? 1 : 0);
  try {
    const Arrays results = function(part_of(arguments, 0, positional), keywords);
    expect(types_of(results) == part_of(graph.types_of(graph.outputs), 0, result_count),
           "the results have the types that the steps give");
    eval(results);
    for (const Array& result : results) elements_of(result);
  } catch (const std::out_of_range&) {
    return;  // A bad position.
  } catch (const std::runtime_error&) {
    return;  // A matrix that has no such decomposition, or a loop that was stopped.
  }
}

void check(std::string_view input) {
  impatient_host.start();
  const std::string file = sealed(std::string(input));
  const std::optional<ImportedFunction> function = imported(file);
  if (!function) return;
  const io::Description description =
      io::read_description(io::read_container({file, nullptr}).description);
  // Only the first: a later signature with the same parameters could not be reached.
  std::mt19937 random(io::crc32(input));
  if (!description.signatures.empty()) call(*function, description.signatures[0], random);
}

}  // namespace

extern "C" int LLVMFuzzerInitialize(int* /*argc*/, char*** /*argv*/) {
  set_host(impatient_host);
  if (const char* library = std::getenv("FUZZ_LAPACK")) linalg::prefer_lapack(library);
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  check(as_text(data, size));
  return 0;
}

extern "C" std::size_t LLVMFuzzerCustomMutator(std::uint8_t* data, std::size_t size,
                                               std::size_t most_bytes, unsigned seed) {
  return mutate_file_with_json({data, most_bytes}, size, description_offset, seed);
}

}  // namespace plait::fuzz
