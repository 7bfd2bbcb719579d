// eval_shape and ShapeDtype.
#include "capture/tracker.h"
#include "core/error.h"
#include "core/layout.h"
#include "plait/transforms.h"
#include "transforms/parts.h"

namespace plait::python {
namespace {

std::optional<ArrayType> type_of(nb::handle leaf) {
  if (const Array* array = array_in(leaf)) return array->type();
  if (nb::isinstance<ArrayType>(leaf) && nb::inst_ready(leaf)) return nb::cast<ArrayType>(leaf);
  return std::nullopt;
}

nb::object call_eval_shape(const nb::callable& function, const nb::args& args,
                           const nb::kwargs& kwargs) {
  const Tree arguments(nb::make_tuple(args, kwargs));
  std::vector<ArrayType> types;
  for (const nb::object& leaf : arguments.leaves()) {
    if (auto type = type_of(leaf)) types.push_back(std::move(*type));
  }
  std::optional<Tree> result;
  const auto flat = [&](const Arrays& tracers) {
    Objects leaves = arguments.leaves();
    auto tracer = tracers.begin();
    for (nb::object& leaf : leaves) {
      if (type_of(leaf)) leaf = nb::cast(*tracer++, nb::rv_policy::copy);
    }
    const nb::object abstract = arguments.with_leaves(leaves);
    const nb::object positional = abstract[0];
    const nb::object keywords = abstract[1];
    // It puts back whatever state the function changes.
    Tracker tracker({positional, keywords, nb::none(), nb::none(), function});
    nb::object returned;
    tracker.observe([&] { returned = function(*positional, **keywords); });
    return result.emplace(returned).arrays();
  };
  const std::vector<ArrayType> outputs = eval_shape(flat, types, function_name(function));
  Objects leaves = result.value().leaves();
  auto output = outputs.begin();
  for (std::size_t leaf = 0; leaf < leaves.size(); ++leaf) {
    require_no_hidden_arrays(*result, leaf, "eval_shape", "the result");
    if (array_in(leaves[leaf]) != nullptr) leaves[leaf] = nb::cast(*output++, nb::rv_policy::copy);
  }
  return result->with_leaves(leaves, Tree::Dicts::Plain);
}

void bind_shape_dtype(nb::module_& module) {
  nb::class_<ArrayType>(module, "ShapeDtype", "The shape and dtype of an array, with no data.")
      .def(
          "__init__",
          [](ArrayType* self, const Integers& shape, Dtype dtype) {
            element_count(shape.values);
            new (self) ArrayType{shape.values, dtype};
          },
          "shape"_a, "dtype"_a)
      .def_prop_ro("shape", [](const ArrayType& type) { return to_tuple(type.shape); })
      .def_prop_ro("dtype", [](const ArrayType& type) { return type.dtype; })
      .def_prop_ro("ndim", [](const ArrayType& type) { return type.shape.size(); })
      .def_prop_ro("size", [](const ArrayType& type) { return element_count(type.shape); })
      .def_prop_ro("nbytes", [](const ArrayType& type) { return byte_count(type); })
      .def(
          "__eq__", [](const ArrayType& left, const ArrayType& right) { return left == right; },
          nb::is_operator())
      .def("__hash__", [](const ArrayType& type) { return std::hash<std::string>()(text(type)); })
      .def("__repr__", [](const ArrayType& type) {
        return text("ShapeDtype(", to_string(type.shape), ", ", type.dtype, ")");
      });
}

}  // namespace

void bind_eval_shape(nb::module_& module) {
  bind_shape_dtype(module);
  module.def("eval_shape", call_eval_shape,
             nb::sig("def eval_shape(fun: collections.abc.Callable[..., typing.Any], /, *args: "
                     "object, **kwargs: object) -> typing.Any"),
             "The result of `fun(*args, **kwargs)` with a `ShapeDtype` for each array.\n\n"
             "Arguments may be arrays or `ShapeDtype`s. Nothing is computed or allocated, and "
             "modules, optimizers and the random key are left as they were.");
}

}  // namespace plait::python
