// The block sizes and parameter structs of the hand-written kernels. The host and the GPU both
// compile this file, so it is in the part of C++ that is also MSL. Steps are counted in elements.
#pragma once

#ifdef __METAL_VERSION__
#include <metal_stdlib>
#else
#include <stdint.h>
#endif

namespace plait {
namespace parameters {

// Constants are enumerators, as MSL would want an address space on any other kind.
enum : uint32_t {
  /// The threads of a simdgroup, on every Apple GPU.
  lanes = 32,
  /// A longer list of threadgroups wraps into rows, so that no axis of a grid nears 2^32 threads.
  grid_width = 1 << 12,
  /// The neighbouring elements that a thread reads at once: one 16-byte load at half precision,
  /// and a whole number of bytes at any quantized width.
  run_length = 8,
};

// Lines: reductions, scans, sorts, softmax and norms.

enum : uint32_t {
  /// Eight simdgroups hide the latency of memory, and leave a core room for several groups.
  threads_per_group = 256,
  /// With 64-bit keys a block takes 8 KB of threadgroup memory, so four fit in 32 KB.
  sort_block = 1024,
};

/// How a threadgroup is cut into teams, each of which has one task.
struct Teams {
  int64_t tasks;
  uint32_t size;  ///< A power of two.
  /// How many teams are interleaved, so that adjacent threads have adjacent tasks. It is a power of
  /// two, and at most `lanes`.
  uint32_t spacing;
};

/// The enumerators of `plait::Combiner`.
enum class ReduceOp : uint8_t { Sum, Product, Max, Min, LogAddExp };

/// Lines that are cut into parts. Task `part * lines + line` has one part of one line.
struct Parts {
  Teams teams;
  int64_t lines;
  int64_t length;
  int64_t part_length;
  /// Added to positions. With 1 - length and negated steps, lines are walked from their ends.
  int64_t origin;
  ReduceOp op;
};

/// An element that may be the extreme one. NaN has the highest priority, for Max and for Min.
struct Candidate {
  uint64_t priority;
  uint32_t position;
};

struct ScanParams {
  Parts parts;
  int64_t input_step;
  int64_t output_step;
};

struct SortParams {
  int64_t lines;
  int64_t length;
  int64_t width;  ///< Of the sorted runs that a block sort makes, or that a merge takes.
  int64_t input_step;
  int64_t output_step;
};

/// A team for each row, and the step along a row of each input.
struct Rows {
  Teams teams;
  int64_t length;
  int64_t steps[3];
};

struct NormParams {
  float epsilon;
  bool centred;
  bool has_weight;
  bool has_bias;
};

struct RopeParams {
  int64_t pairs;
  bool interleaved;
};

// Products.

enum : uint32_t {
  /// The most rows and columns of a tile. Four simdgroups then each hold 32 x 32 sums, which is 32
  /// of
  /// a thread's 128 registers.
  tile_side = 64,
  tile_threads = 128,
  /// The simdgroups form a 2 x 2 square, whose blocks of 8 x 8 sums alternate. A band is one block
  /// of each, and is the smallest side of a tile.
  band = 16,
  /// The bytes of a panel along the depth, so that two panels take 10 KB at most.
  panel_depth_bytes = 64,
  /// The rows that share one pass over the weights in a GEMV.
  gemv_rows = 4,
  /// For weights that are contiguous along the depth: 4 x 4 sums, twice, and 4 runs take 64
  /// registers.
  dot_columns_per_simdgroup = 4,
  dot_threads = 128,
  dot_columns = dot_columns_per_simdgroup * dot_threads / lanes,
  /// For weights that are contiguous across it: 64 half-precision columns are one 128-byte cache
  /// line.
  axpy_columns = 64,
  axpy_threads = 256,
};

/// Where an expert's entries begin in the list of all entries, and its tiles among all tiles. After
/// the experts' buckets come one for the skipped entries, and one that marks the end.
struct Bucket {
  uint32_t first_entry;
  uint32_t first_tile;
};

struct BucketParams {
  int64_t entries;
  int64_t rows_per_entry;
  int64_t tile_rows;
  int64_t experts;
  int64_t id_step;
  int64_t chunks;
  int64_t chunk_length;
};

/// The steps of an operand (entries, rows, features), whose entries may be read through a list of
/// positions.
struct OperandSteps {
  int64_t row_step;
  int64_t feature_step;
  int64_t position_step;
  bool gathered;
};

/// The matrices of dense or quantized weights, as lines along which they are read. The steps are
/// those of the values or words, the scales and the biases.
struct WeightLines {
  int64_t line_steps[3];
  int64_t steps[3];
  uint32_t group_shift;  ///< The base-2 logarithm of the quantization's group size.
};

/// How a product's entries find their matrices.
enum class Routing : uint8_t { ByPosition, ById, ByBucket };

/// A job is as many rows of one matrix's entries as a kernel takes at once. A threadgroup has one
/// job, one block of columns and one part of the depth.
struct MatmulParams {
  int64_t entries;
  int64_t rows_per_entry;
  int64_t depth;
  int64_t columns;
  int64_t entries_per_matrix;  ///< Neighbours that share their weights. Not for ByBucket.
  int64_t experts;
  int64_t id_step;
  int64_t jobs;
  int64_t parts;
  int64_t part_depth;
  OperandSteps x;
  WeightLines weights;
  Routing routing;
};

struct SegmentMatmulParams {
  int64_t experts;
  int64_t rows_per_entry;
  int64_t x_features;
  int64_t y_features;
  OperandSteps x;
  OperandSteps y;
};

// Attention.

enum : uint32_t {
  /// Four simdgroups each own 8 rows. Two matrices of 128 features then take 64 registers.
  attention_rows = 32,
  attention_threads = 128,
  /// Features are staged a slab at a time, so threadgroup memory is at most 9 KB for any size of
  /// head.
  slab_features = 64,
  most_slabs = 4,
};

/// The steps of an operand (batch, head, row, feature).
struct HeadSteps {
  int64_t batch;
  int64_t head;
  int64_t row;
  int64_t feature;
};

enum class MaskKind : uint8_t { None, Boolean, Float16, BFloat16, Float32 };

struct AttentionParams {
  int64_t batches;
  int64_t heads;
  int64_t heads_per_key_head;
  int64_t queries;
  int64_t keys;
  int64_t behind;  ///< A query sees keys at less than these distances behind and ahead.
  int64_t ahead;
  HeadSteps query_steps;
  HeadSteps key_steps;
  HeadSteps value_steps;
  HeadSteps mask_steps;
  uint32_t features;
  uint32_t value_features;
  float scale;
  MaskKind mask_kind;
};

/// The keys of each query, cut into parts.
struct KeyParts {
  int64_t count;
  int64_t length;
};

struct QueryTermParams {
  HeadSteps logsumexp_steps;
  HeadSteps delta_steps;
  HeadSteps cotangent_steps;
  float largest_trusted;
  bool delta_is_mean;
};

/// A query's logsumexp as shift + remainder, and its delta. A large shift is exactly one of the
/// scores.
struct QueryTerms {
  float shift;
  float remainder;
  float delta;
};

// Convolutions.

/// An axis of positions. Where there are fewer than three, the rest have one input and one tap.
struct ConvolutionAxis {
  int64_t inputs;
  int64_t taps;
  int64_t start;
  int64_t dilation;
  int64_t gap;
  int64_t signal_step;
  int64_t weight_step;
};

struct ConvolutionParams {
  int64_t elements;
  int64_t channels;
  int64_t signal_step;
  int64_t weight_step;
  ConvolutionAxis axes[3];
};

}  // namespace parameters
}  // namespace plait
