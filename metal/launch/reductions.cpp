// Reduce, MapReduce, ArgReduce and Cumulative. Each cuts long lines into parts, and gives the
// parts' totals to a further pass, so the order of combination depends on the layout alone.
#include "launch/reductions.h"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <utility>

#include "core/error.h"
#include "core/sequences.h"
#include "launch/expression.h"
#include "launch/loops.h"
#include "launch/teams.h"

namespace plait::metal {
namespace {

using parameters::Parts;
using parameters::ReduceOp;

/// Enough to fill the largest Apple GPU several times over.
constexpr std::int64_t wanted_threads = 1 << 16;
/// The terms that a thread combines one after another. Fewer would not repay another pass, and more
/// would let rounding error build up.
constexpr std::int64_t fewest_terms = 32;
constexpr std::int64_t most_terms = 256;
/// A thread of a scan has neighbouring terms, so a simdgroup's stay within 4 KB of cache.
constexpr std::int64_t most_scanned_terms = 16;

ReduceOp reduce_op_of(Combiner combiner) {
  switch (combiner) {
    case Combiner::Sum: return ReduceOp::Sum;
    case Combiner::Product: return ReduceOp::Product;
    case Combiner::Max: return ReduceOp::Max;
    case Combiner::Min: return ReduceOp::Min;
    default: return ReduceOp::LogAddExp;
  }
}

/// An element type of the shaders.
struct Element {
  std::string name;
  std::int64_t size;
};

Element element_of(Dtype dtype) { return {msl_type(dtype), size_of(dtype)}; }
Element total_of(Dtype dtype) { return element_of(is_half(dtype) ? Dtype::Float32 : dtype); }

/// Loops that find each line, and loops along it. Their `leader` is the operand to read in order.
struct Lines {
  Loops kept;
  Loops reduced;
  std::size_t leader = 0;
};

/// The totals (parts, lines) that a pass leaves.
Lines lines_of_totals(std::int64_t parts, std::int64_t lines) {
  return {Loops({lines}, {{1}}), Loops({parts}, {{lines}})};
}

Lines lines_of(std::span<const Layout> operands, const Axes& axes) {
  const auto reach = [](const Layout& layout) {
    const ByteReach bytes = byte_reach(layout);
    return bytes.end - bytes.begin;
  };
  const auto leader = std::ranges::max_element(operands, {}, reach);
  std::vector<Strides> strides;
  for (const Layout& operand : operands) strides.push_back(operand.strides);
  Axes reduced = axes_in_memory_order(*leader);
  std::erase_if(reduced, [&](int axis) { return !std::ranges::binary_search(axes, axis); });
  return {Loops(leader->shape, strides, axes_except(leader->shape, axes)),
          Loops(leader->shape, strides, reduced),
          static_cast<std::size_t>(leader - operands.begin())};
}

/// Neighbouring threads read neighbouring memory: along one line, or else across several.
Parts parts_of(const Lines& lines, ReduceOp op, std::int64_t term_limit = most_terms) {
  const Loops::Loop& across = lines.kept.innermost();
  const std::int64_t across_step = std::abs(across.strides[lines.leader]);
  const std::int64_t along_step = std::abs(lines.reduced.innermost().strides[lines.leader]);
  const bool interleaves = across_step != 0 && (across_step < along_step || along_step == 0);
  const auto neighbours =
      std::min<std::int64_t>(interleaves ? across.extent : 1, parameters::lanes);

  const std::int64_t count = lines.kept.size();
  const std::int64_t length = lines.reduced.size();
  parameters::Teams teams = teams_for(count, length, interleaves ? 16 : 4,
                                      std::bit_ceil(static_cast<std::uint32_t>(neighbours)));
  const std::int64_t terms = std::max(count * length / wanted_threads, fewest_terms);
  const std::int64_t part_length =
      std::clamp<std::int64_t>(length, 1, teams.size * std::min(terms, term_limit));
  teams.tasks *= std::max<std::int64_t>(ceil_divide(length, part_length), 1);
  return {teams, count, length, part_length, 0, op};
}

std::int64_t count_of(const Parts& parts) { return parts.teams.tasks / parts.lines; }

/// One pass of a kernel in "reduce.metal", or of a generated one with the same last parameters.
Dispatch pass_over(const Lines& lines, const Parts& parts, Shader shader,
                   std::vector<Argument> inputs, const Argument& totals) {
  return for_each_team(parts.teams, std::move(shader),
                       joined(std::move(inputs), {totals, bytes_of(parts), lines.kept.table(),
                                                  lines.reduced.table()}));
}

/// The passes of one of the kernels in "reduce.metal", which end in the launch's first output.
struct Passes {
  std::string kernel;
  ReduceOp op;
  Element total;
  Element result;

  /// `shader_for` gives the first pass's shader from the name of the type that it writes.
  template <class ShaderFor>
  void add_first(Launch& launch, const Lines& lines, std::vector<Argument> inputs,
                 const ShaderFor& shader_for) const {
    const Parts parts = parts_of(lines, op);
    const bool is_last = count_of(parts) == 1;
    const Argument totals =
        is_last ? Argument(Output{0}) : launch.reserve(parts.teams.tasks * total.size);
    launch.dispatches.push_back(pass_over(lines, parts, shader_for((is_last ? result : total).name),
                                          std::move(inputs), totals));
    if (!is_last) add(launch, lines_of_totals(count_of(parts), parts.lines), totals, total);
  }

  void add(Launch& launch, const Lines& lines, const Argument& input, const Element& term) const {
    add_first(launch, lines, {input}, [&](const std::string& written) {
      return Shader{"reduce.metal", kernel, {term.name, written}};
    });
  }
};

Passes reduction_to(Dtype dtype, Combiner combiner) {
  return {"reduce", reduce_op_of(combiner), total_of(dtype), element_of(dtype)};
}

/// A scan's operand: where it is, and its strides along the axes of the scanned shape.
struct Strided {
  Argument argument;
  Strides strides;
};

void add_scan(Launch& launch, const Cumulative& spec, const Shape& shape, Dtype dtype,
              Strided input, Strided output) {
  if (spec.reverse) {
    input.strides[spec.axis] *= -1;
    output.strides[spec.axis] *= -1;
  }
  const Axes others = axes_except(shape, {spec.axis});
  const Lines lines{Loops(shape, {input.strides}, others),
                    Loops(shape, {input.strides}, {spec.axis})};
  Parts parts = parts_of(lines, reduce_op_of(spec.combiner), most_scanned_terms);
  parts.origin = spec.reverse ? 1 - parts.length : 0;

  const Element total = total_of(dtype);
  const Scratch carries = launch.reserve(count_of(parts) == 1 ? 0 : parts.teams.tasks * total.size);
  if (count_of(parts) > 1) {
    const Scratch totals = launch.reserve(parts.teams.tasks * total.size);
    launch.dispatches.push_back(pass_over(lines, parts,
                                          {"reduce.metal", "reduce", {msl_type(dtype), total.name}},
                                          {input.argument}, totals));
    const Strides strides = {parts.lines, 1};
    add_scan(launch, {spec.combiner, 0, false}, {count_of(parts), parts.lines},
             is_half(dtype) ? Dtype::Float32 : dtype, {totals, strides}, {carries, strides});
  }
  const parameters::ScanParams params{parts, input.strides[spec.axis], output.strides[spec.axis]};
  launch.dispatches.push_back(
      for_each_team(parts.teams, {"scan.metal", "scan", {msl_type(dtype), total.name}},
                    {input.argument, carries, output.argument, bytes_of(params),
                     Loops(shape, {input.strides, output.strides}, others).table()}));
}

/// A kernel template that reduces the program's output as it works it out.
std::string fused_source(const Expression& expression, std::size_t inputs) {
  std::string kernel = "template <typename Out>\nkernel void map_reduce(" + expression.parameters;
  std::size_t buffer = expression.arguments.size();
  for (const char* parameter : {"device Out* totals", "constant Parts& parts",
                                "constant long* kept", "constant long* reduced"}) {
    kernel += text(", ", parameter, " [[buffer(", buffer++, ")]]");
  }
  kernel += R"(,
    uint2 group [[threadgroup_position_in_grid]], uint simdgroup [[simdgroup_index_in_threadgroup]],
    uint lane [[thread_index_in_simdgroup]]) {
  threadgroup Wide<Out> exchange[threads_per_group];
)";
  kernel += text("  reduce_terms<", inputs, ">(worker_at(group, simdgroup, lane), mapped_terms(",
                 expression.inputs, "), totals, parts, kept, reduced, exchange);\n}\n");
  return expression.source + kernel;
}

}  // namespace

void add_sum_of_parts(Launch& launch, Scratch partials, std::int64_t parts, std::int64_t count,
                      Dtype dtype) {
  reduction_to(dtype, Combiner::Sum)
      .add(launch, lines_of_totals(parts, count), partials, element_of(Dtype::Float32));
}

Launch lower(const Reduce& spec, const KernelLayouts& layouts) {
  const Dtype dtype = layouts.inputs[0].dtype;
  Launch launch;
  reduction_to(dtype, spec.combiner)
      .add(launch, lines_of(layouts.inputs, spec.axes), Input{0}, element_of(dtype));
  return launch;
}

Launch lower(const MapReduce& spec, const KernelLayouts& layouts) {
  const Expression expression = expression_of(spec.program, layouts.inputs);
  const std::string source = fused_source(expression, layouts.inputs.size());
  Launch launch;
  reduction_to(layouts.outputs[0].dtype, spec.reduce.combiner)
      .add_first(launch, lines_of(layouts.inputs, spec.reduce.axes), expression.arguments,
                 [&](const std::string& written) {
                   return Shader{"reduce.metal", "map_reduce", {written}, source};
                 });
  return launch;
}

Launch lower(const ArgReduce& spec, const KernelLayouts& layouts) {
  const Element candidate{"Candidate", sizeof(parameters::Candidate)};
  const Passes passes{"arg_reduce", reduce_op_of(spec.combiner), candidate,
                      element_of(Dtype::UInt32)};
  Launch launch;
  passes.add(launch, lines_of(layouts.inputs, {spec.axis}), Input{0},
             element_of(layouts.inputs[0].dtype));
  return launch;
}

Launch lower(const Cumulative& spec, const KernelLayouts& layouts) {
  const Layout& input = layouts.inputs[0];
  Launch launch;
  add_scan(launch, spec, input.shape, input.dtype, {Input{0}, input.strides},
           {Output{0}, layouts.outputs[0].strides});
  return launch;
}

}  // namespace plait::metal
