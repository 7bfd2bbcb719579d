// A profile as a table, and as a trace in Chrome's JSON format.
#include <algorithm>
#include <iomanip>
#include <map>
#include <nlohmann/json.hpp>

#include "core/error.h"
#include "io/writing.h"
#include "plait/profile.h"

namespace plait {
namespace {

constexpr std::string_view planning = "planning";

struct Totals {
  std::size_t calls = 0;
  double seconds = 0;
  double flops = 0;
  double bytes = 0;

  void add(const Totals& more) {
    calls += more.calls;
    seconds += more.seconds;
    flops += more.flops;
    bytes += more.bytes;
  }
};

/// A kernel, and its line or its operands.
using Heading = std::pair<std::string, std::string>;
using Row = std::pair<Heading, Totals>;

std::string title_of(const ProfileEvent& event) {
  return text(event.name, event.backward ? " (backward)" : "",
              event.device == Device::Gpu ? " (gpu)" : "");
}

std::string decimal(double number, int places) {
  return text(std::fixed, std::setprecision(places), number);
}

/// In billions a second.
std::string rate(double amount, double seconds) {
  return amount > 0 && seconds > 0 ? decimal(amount / seconds / 1e9, 1) : "";
}

std::vector<Row> longest_rows(const std::vector<ProfileEvent>& events, ProfileRows by,
                              std::size_t limit) {
  std::map<Heading, Totals> totals;
  for (const ProfileEvent& event : events) {
    const std::string detail = by == ProfileRows::ByLine       ? event.line
                               : by == ProfileRows::ByOperands ? event.operands
                                                               : "";
    totals[{title_of(event), detail}].add({1, event.own_seconds, event.flops, event.bytes});
  }
  std::vector<Row> rows(totals.begin(), totals.end());
  std::ranges::sort(rows, std::greater(), [](const Row& row) { return row.second.seconds; });
  if (rows.size() <= limit) return rows;
  Row others{{text(rows.size() - limit, " more"), ""}, {}};
  for (; rows.size() > limit; rows.pop_back()) others.second.add(rows.back().second);
  rows.push_back(std::move(others));
  return rows;
}

std::string summary_of(const std::vector<ProfileEvent>& events, double seconds) {
  Totals kernels;
  Totals plans;
  for (const ProfileEvent& event : events) {
    (event.name == planning ? plans : kernels).add({1, event.own_seconds});
  }
  const auto ms = [](double time) { return decimal(time * 1e3, 3) + " ms"; };
  return text(ms(seconds), ": ", ms(kernels.seconds), " in ", kernels.calls,
              kernels.calls == 1 ? " kernel, " : " kernels, ", ms(plans.seconds), " planning, ",
              ms(seconds - kernels.seconds - plans.seconds), " elsewhere");
}

nlohmann::json trace_event(const ProfileEvent& event) {
  nlohmann::json details = {{"line", event.line}, {"operands", event.operands}};
  if (event.own_seconds > 0) {
    details["GFLOP/s"] = event.flops / event.own_seconds / 1e9;
    details["GB/s"] = event.bytes / event.own_seconds / 1e9;
  }
  // Evaluations run one at a time, so the events of all threads nest on one track, as the format
  // requires. "X" is an event with a duration, and times are in microseconds.
  return {{"name", title_of(event)},
          {"cat", event.name == planning ? planning : "kernel"},
          {"ph", "X"},
          {"ts", event.start * 1e6},
          {"dur", event.seconds * 1e6},
          {"pid", 1},
          {"tid", 1},
          {"args", std::move(details)}};
}

}  // namespace

std::string Profile::table(ProfileRows rows, std::size_t limit) const {
  const std::vector<ProfileEvent> all = events();
  if (all.empty())
    return "No kernel ran. Arrays are lazy: evaluate them while the profile records.";
  const double total = seconds();
  const std::vector<Row> longest = longest_rows(all, rows, limit);

  std::size_t width = std::string_view("kernel").size();
  for (const Row& row : longest) width = std::max(width, row.first.first.size());
  std::string table = summary_of(all, total);
  const auto add_line = [&](const std::array<std::string, 5>& figures, const Heading& heading) {
    table += '\n';
    for (const std::string& figure : figures) table += text(std::setw(9), figure, ' ');
    const int padded = heading.second.empty() ? 0 : static_cast<int>(width) + 2;
    table += text(' ', std::left, std::setw(padded), heading.first, heading.second);
  };
  add_line({"ms", "%", "calls", "GFLOP/s", "GB/s"},
           {"kernel", rows == ProfileRows::ByLine       ? "line"
                      : rows == ProfileRows::ByOperands ? "operands"
                                                        : ""});
  for (const auto& [heading, sum] : longest) {
    add_line({decimal(sum.seconds * 1e3, 3), decimal(100 * sum.seconds / total, 1), text(sum.calls),
              rate(sum.flops, sum.seconds), rate(sum.bytes, sum.seconds)},
             heading);
  }
  return table;
}

void Profile::save_trace(const std::filesystem::path& path) const {
  io::write_file("save_trace", path, [&](const ByteSink& sink) {
    sink(R"({"traceEvents": [)"
         "\n"
         R"({"name": "thread_name", "ph": "M", "pid": 1, "tid": 1, "args": {"name": "Plait"}})");
    for (const ProfileEvent& event : events()) sink(",\n" + trace_event(event).dump());
    sink("\n]}\n");
  });
}

}  // namespace plait
