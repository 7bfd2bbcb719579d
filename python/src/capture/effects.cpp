// Following the steps of a function's effects.
#include "capture/effects.h"

namespace plait::python {

Effects::Effects(nb::handle recorded)
    : recorded_steps_(recorded.attr("steps")),
      result_(nb::cast<std::size_t>(recorded.attr("result"))) {
  for (const nb::handle step : recorded_steps_) {
    const auto action = nb::cast<Action>(step[0]);
    const nb::object object = step[1];
    const bool is_write = action == Action::Write;
    steps_.push_back({action, is_write ? nb::object(object[1]) : object,
                      nb::cast<std::vector<std::size_t>>(step[2]),
                      is_write ? nb::cast<Access>(object[0]) : Access::Item});
  }
}

nb::object Effects::apply(Objects& objects, const Arrays& outputs) const {
  objects.reserve(objects.size() + steps_.size());
  auto output = outputs.begin();
  for (const auto& [action, object, operands, access] : steps_) {
    const auto operands_from = [&objects, all = std::span(operands)](std::size_t first) {
      nb::list list;
      for (const std::size_t operand : all.subspan(first)) list.append(objects[operand]);
      return list;
    };
    nb::object made;
    switch (action) {
      case Action::Constant: made = nb::borrow(object); break;
      case Action::Output: made = nb::cast(*output++, nb::rv_policy::copy); break;
      case Action::Call: made = operands.empty() ? object() : object(operands_from(0)); break;
      case Action::Write:
        write_place(objects[operands[0]], access, object,
                    operands.size() > 1 ? objects[operands[1]] : nb::handle());
        break;
      case Action::Fill:
        write_items(objects[operands[0]], nb::borrow<nb::list>(object), operands_from(1));
        break;
      case Action::Assign: *array_in(objects[operands[0]]) = *output++; break;
    }
    objects.push_back(std::move(made));
  }
  return objects[result_];
}

}  // namespace plait::python
