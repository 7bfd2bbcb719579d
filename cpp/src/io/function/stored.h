// An exported function as plain data: no closures, no devices, and nothing yet known to be valid.
#pragma once

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "graph/graph.h"

namespace plait::io {

inline constexpr int most_nested_graphs = 16;
/// Low enough that no kernel's sizes can overflow, whatever it multiplies them by.
inline constexpr std::int64_t most_elements = std::int64_t{1} << 40;

/// (results..., arguments...) -> the first `count`: what a custom function gave. Its own derivative
/// is code, which no file holds, so asking for one is an error.
struct CustomResults {
  std::size_t count;
};

/// A composite is stored as its kernel. The graphs of Cond, Scan and While are in the Step.
using StoredOp =
    std::variant<Literal, Iota, RandomBits, Map, Bitcast, Reshape, Transpose, Broadcast, Slice,
                 SliceUpdate, Concat, CheckIndex, Gather, Scatter, ArgSort, Reduce, ArgReduce,
                 Cumulative, Matmul, GatherMM, SegmentMM, StopGradient, Depends, Cond, Scan, While,
                 CustomResults, Softmax, SoftmaxBackward, LogSumExp, Norm, NormBackward, Rotate,
                 Attention, AttentionBackward, Dequantize, RepairConvolution, Decompose>;

struct Step;

/// Values are numbered: the inputs, and then the results of each step in turn.
struct StoredGraph {
  std::vector<ArrayType> inputs;
  std::vector<Step> steps;
  ValueIds outputs;
};

struct Step {
  StoredOp op = StopGradient{};
  ValueIds operands{};
  std::vector<StoredGraph> graphs{};
};

/// The graph takes the positional arrays, the keyword arrays, the global random key if it uses it,
/// and the constants. If it takes the key, it gives the new one last.
struct Signature {
  std::vector<std::string> keywords;   ///< Ascending.
  std::vector<std::size_t> constants;  ///< Places among those of the file.
  bool uses_random_key = false;
  StoredGraph graph;

  std::size_t hidden_inputs() const { return constants.size() + (uses_random_key ? 1 : 0); }
  /// The types of the positional and then the keyword arrays.
  std::vector<ArrayType> parameters() const {
    return part_of(graph.inputs, 0, graph.inputs.size() - hidden_inputs());
  }
};

struct Description {
  std::string metadata;
  std::vector<Signature> signatures;
};

/// Inlines calls, and the composites that have no kernel.
StoredGraph store(const Graph& graph);

/// Emits the steps on the default device. It trusts nothing: a step that breaks its contract throws
/// std::invalid_argument, and positions that it cannot prove to be in range get a check.
Arrays restore(const StoredGraph& graph, const Arrays& inputs);

}  // namespace plait::io
