// Two views are equal if the same steps lead to them from the same array.
#include "transforms/repeated_views.h"

#include <map>
#include <utility>
#include <vector>

namespace plait {
namespace {

/// Keeps the search through a long chain of views from taking quadratic time.
constexpr int most_view_steps = 32;

using ViewSteps = std::vector<std::int64_t>;

/// Appends numbers that tell this view from any other. False if the operation is none.
bool append_view(ViewSteps& steps, const Operation& operation) {
  const auto append = [&](const auto&... lists) {
    steps.push_back(static_cast<std::int64_t>(operation.primitive.index()));
    steps.push_back(static_cast<std::int64_t>(operation.device));
    ((steps.push_back(std::ssize(lists)), steps.insert(steps.end(), lists.begin(), lists.end())),
     ...);
    return true;
  };
  const Primitive* primitive = &operation.primitive;
  if (const auto* view = std::get_if<Reshape>(primitive)) return append(view->shape);
  if (const auto* view = std::get_if<Transpose>(primitive)) return append(view->axes);
  if (const auto* view = std::get_if<Broadcast>(primitive)) return append(view->shape);
  const auto* view = std::get_if<Slice>(primitive);
  return view != nullptr && append(view->starts, view->steps, view->shape);
}

/// The array behind a view, and the steps from it.
std::pair<const Value*, ViewSteps> trace_back(const Array& view) {
  const Value* source = view.value().get();
  ViewSteps steps;
  for (int step = 0; step < most_view_steps; ++step) {
    const auto producer = source->producer();
    if (!producer || !append_view(steps, *producer)) break;
    source = producer->inputs[0].value().get();
  }
  return {source, std::move(steps)};
}

}  // namespace

bool is_lookup(const Operation& operation) {
  const auto* slice = std::get_if<Slice>(&operation.primitive);
  return std::holds_alternative<Gather>(operation.primitive) ||
         (slice != nullptr && slice->shape != operation.inputs[0].shape());
}

std::unordered_map<const Operation*, Array> first_equal_views(
    std::span<const std::shared_ptr<Operation>> lookups) {
  std::map<std::pair<const Value*, ViewSteps>, Array> views;
  std::unordered_map<const Operation*, Array> repeats;
  for (const auto& lookup : lookups) {
    const Array& table = lookup->inputs[0];
    auto key = trace_back(table);
    if (key.second.empty()) continue;
    const Array& first = views.try_emplace(std::move(key), table).first->second;
    if (first.value() != table.value()) repeats.emplace(lookup.get(), first);
  }
  return repeats;
}

}  // namespace plait
