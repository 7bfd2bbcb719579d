// Python's operators on arrays: plain, reflected and in place.
#include "bindings.h"
#include "core/error.h"
#include "plait/ops.h"

namespace plait::python {
namespace {

using Binary = Array (*)(const Operand&, const Operand&);

struct Operator {
  const char* name;  ///< "add", for `__add__`, `__radd__` and `__iadd__`.
  Binary function;
};

Array matmul_operands(const Operand& a, const Operand& b) {
  if (a.scalar() != nullptr || b.scalar() != nullptr) throw nb::next_overload();
  return matmul(a.to_array(), b.to_array());
}

constexpr Operator arithmetic[] = {
    {"add", add},
    {"sub", subtract},
    {"mul", multiply},
    {"truediv", divide},
    {"floordiv", floor_divide},
    {"mod", remainder},
    {"pow", power},
    {"matmul", matmul_operands},
    {"and", bitwise_and},
    {"or", bitwise_or},
    {"xor", bitwise_xor},
    {"lshift", left_shift},
    {"rshift", right_shift},
};

// Python reflects a comparison by itself, and has none in place.
constexpr Operator orderings[] = {
    {"lt", less}, {"le", less_equal}, {"gt", greater}, {"ge", greater_equal}};
constexpr Operator equalities[] = {{"eq", equal}, {"ne", not_equal}};

/// Anything may be compared for equality, so what is not an operand is left to Python.
void bind_equality(ArrayClass& array, const Operator& row) {
  array.def(
      text("__", row.name, "__").c_str(),
      [function = row.function](const Array& a, OtherOperand b) {
        if (!is_operand(b.object)) throw nb::next_overload();
        return function(a, b.beside(a.dtype()));
      },
      nb::is_operator());
}

void bind_plain(ArrayClass& array, const Operator& row) {
  array.def(
      text("__", row.name, "__").c_str(),
      [function = row.function](const Array& a, OtherOperand b) {
        return function(a, b.beside(a.dtype()));
      },
      nb::is_operator());
}

void bind_reflected(ArrayClass& array, const Operator& row) {
  array.def(
      text("__r", row.name, "__").c_str(),
      [function = row.function](const Array& b, OtherOperand a) {
        return function(a.beside(b.dtype()), b);
      },
      nb::is_operator());
}

void bind_in_place(ArrayClass& array, const Operator& row) {
  array.def(
      text("__i", row.name, "__").c_str(),
      [function = row.function](nb::handle_t<Array> self, OtherOperand b) {
        auto& a = nb::cast<Array&>(self);
        if (function == Binary{divide} && !is_inexact(a.dtype())) {
          fail("divide", "/= would turn an array of ", a.dtype(), " into floats. Use //= or /");
        }
        // Values are immutable, so the Python array only comes to stand for another.
        a = function(a, b.beside(a.dtype()));
        return self;
      },
      nb::is_operator());
}

}  // namespace

void bind_operators(ArrayClass& array) {
  for (const Operator& row : arithmetic) {
    bind_plain(array, row);
    bind_reflected(array, row);
    bind_in_place(array, row);
  }
  for (const Operator& row : orderings) bind_plain(array, row);
  for (const Operator& row : equalities) bind_equality(array, row);

  array.def("__pos__", [](const Array& a) { return a; })
      .def("__neg__", [](const Array& a) { return negative(a); })
      .def("__abs__", [](const Array& a) { return abs(a); })
      .def("__invert__", [](const Array& a) { return bitwise_invert(a); });
}

}  // namespace plait::python
