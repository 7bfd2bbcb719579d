// The GPU work of one kernel spec, as plain data. The files beside this one decide it from the
// layouts alone, and the runtime encodes it, so only the runtime knows Metal's API.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <string>
#include <type_traits>
#include <variant>
#include <vector>

#include "core/backend.h"

namespace plait::metal {

/// A kernel template in metal/kernels, and the arguments to instantiate it with.
struct Shader {
  std::string file;  ///< Such as "reduce.metal". It may `#include "other.h"` from that folder.
  std::string name;
  std::vector<std::string> template_arguments;  ///< As MSL spells them. None for a plain function.
  std::string generated{};                      ///< MSL that follows the file's text.
  std::string owner{};                          ///< What errors call it, if not by its file.

  std::string title() const { return owner.empty() ? "a kernel of " + file : owner; }
};

/// The address of an operand's first element. An empty operand gets a valid address.
struct Input {
  std::size_t index;
};
struct Output {
  std::size_t index;
};
/// An address in the launch's uninitialised workspace, from `Launch::reserve`.
struct Scratch {
  std::size_t offset;
};
/// Values for a `constant` parameter, of any size.
using Bytes = std::vector<std::byte>;

using Argument = std::variant<Input, Output, Scratch, Bytes>;

template <class Value>
  requires std::is_trivially_copyable_v<Value>
Bytes bytes_of(const Value& value) {
  Bytes bytes(sizeof value);
  std::memcpy(bytes.data(), &value, sizeof value);
  return bytes;
}

template <class Value>
  requires std::is_trivially_copyable_v<Value>
Bytes bytes_of(const std::vector<Value>& values) {
  const auto bytes = std::as_bytes(std::span(values));
  return {bytes.begin(), bytes.end()};
}

using Extent = std::array<std::int64_t, 3>;

/// For a parameter that the kernel will not read.
inline const Argument unused = Bytes{};

/// Threadgroups of one shader. One with no groups does nothing.
struct Dispatch {
  Shader shader;
  std::vector<Argument> arguments;  ///< Argument i is `[[buffer(i)]]`.
  Extent groups;
  Extent threads;  ///< Of a group. The runtime refuses more than the pipeline allows.
  /// Whether `groups` counts threads instead, so that the groups at the far edges may be smaller.
  bool is_ragged = false;
  /// Whether it needs nothing that the launch's previous dispatch writes.
  bool is_independent = false;
};

/// Dispatches that run in order, each seeing what the earlier ones wrote.
struct Launch {
  std::vector<Dispatch> dispatches;
  std::size_t workspace_bytes = 0;
  /// Set for a launch that may be compute-bound. Any other's time follows from its operands' sizes.
  double multiply_adds = 0;

  /// Room in the workspace, aligned for any type.
  Scratch reserve(std::int64_t bytes) {
    constexpr std::size_t alignment = 64;
    const Scratch start{workspace_bytes};
    workspace_bytes += (static_cast<std::size_t>(bytes) / alignment + 1) * alignment;
    return start;
  }
};

/// The type that holds an element in MSL, as "elements.h" declares it. Float64 has one that can
/// only be copied.
std::string msl_type(Dtype dtype);

/// A type of the same size that holds bare bits, so that one shader moves several dtypes.
Dtype bits_of(Dtype dtype);

Launch lower(const Program& spec, const KernelLayouts& layouts);
Launch lower(const Iota& spec, const KernelLayouts& layouts);
Launch lower(const RandomBits& spec, const KernelLayouts& layouts);
Launch lower(const Gather& spec, const KernelLayouts& layouts);
Launch lower(const Scatter& spec, const KernelLayouts& layouts);
Launch lower(const ArgSort& spec, const KernelLayouts& layouts);
Launch lower(const Reduce& spec, const KernelLayouts& layouts);
Launch lower(const MapReduce& spec, const KernelLayouts& layouts);
Launch lower(const ArgReduce& spec, const KernelLayouts& layouts);
Launch lower(const Cumulative& spec, const KernelLayouts& layouts);
Launch lower(const Matmul& spec, const KernelLayouts& layouts);
Launch lower(const GatherMM& spec, const KernelLayouts& layouts);
Launch lower(const SegmentMM& spec, const KernelLayouts& layouts);
Launch lower(const CompositeKernel& spec, const KernelLayouts& layouts);

/// Its second output is an IndexReport, which the runtime provides and reads.
Launch lower(const CheckIndex& spec, const KernelLayouts& layouts);

/// What the kernel of a CheckIndex found. "check_index.metal" has the same struct.
struct IndexReport {
  static constexpr std::uint32_t no_thread = 0xFFFFFFFF;

  std::uint32_t first_bad_thread = no_thread;  ///< The lowest thread that met a bad index.
  std::uint64_t index = 0;                     ///< The bits of the first bad one, widened.
  std::int64_t element = 0;
};

/// Whether `lower` takes this composite kernel with such operands.
bool supports(const CompositeKernel& spec, std::span<const ArrayType> inputs);

}  // namespace plait::metal
