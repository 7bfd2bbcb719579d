// What a traced function returned and wrote, as steps that each call repeats with its own arrays.
#pragma once

#include <vector>

#include "capture/places.h"

namespace plait::python {

/// The first three make an object, and the others change their first operand.
enum class Action : std::uint8_t {
  Constant,  ///< The step's object.
  Output,    ///< The next output of the plan.
  Call,      ///< What the step's object gives for a list of the operands, if there are any.
  Write,  ///< The step's object is an access and a key. That place gets the second operand, if any.
  Fill,   ///< The other operands become the items, under the keys that are the step's object.
  Assign,  ///< The array stands for the next output.
};

class Effects {
 public:
  Effects() = default;
  /// From an `Effects` of plait/_capture/effects.py.
  explicit Effects(nb::handle recorded);

  /// Makes the writes, and gives the result. An operand is a position in `objects`, which starts as
  /// the values of the key's places, and grows by one with each step.
  nb::object apply(Objects& objects, const Arrays& outputs) const;

  /// It holds every Python object of the steps.
  nb::handle recorded_steps() const { return recorded_steps_; }

 private:
  struct Step {
    Action action;
    nb::handle object;
    std::vector<std::size_t> operands;
    Access access;
  };

  nb::object recorded_steps_;
  std::vector<Step> steps_;
  std::size_t result_ = 0;
};

}  // namespace plait::python
