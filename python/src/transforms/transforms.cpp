// eval, export_to_dot and vmap, and the assembly of all the transforms' bindings.
#include <sstream>

#include "capture/places.h"
#include "core/error.h"
#include "core/sequences.h"
#include "graph/random_state.h"
#include "plait/eval.h"
#include "transforms/batching.h"
#include "transforms/module_copies.h"
#include "transforms/parts.h"
#include "transforms/tree.h"

namespace plait::python {
namespace {

/// The arrays in the trees, where `mx.random.state` stands for the global key.
Arrays arrays_in(nb::handle trees) {
  const Tree tree(trees);
  Arrays arrays = tree.arrays();
  if (arrays.size() < tree.leaves().size() &&
      std::ranges::any_of(tree.leaves(), nb::isinstance<RandomState>)) {
    arrays.push_back(global_key());
  }
  return arrays;
}

void write_dot(nb::handle file, const nb::args& trees, const nb::kwargs& named) {
  std::ostringstream graph;
  export_to_dot(graph, arrays_in(nb::make_tuple(trees, named)));
  if (nb::hasattr(file, "write")) {
    file.attr("write")(graph.str());
  } else {
    nb::module_::import_("pathlib").attr("Path")(file).attr("write_text")(graph.str(), "utf-8");
  }
}

/// The axis of each array in the tree, from a prefix of it.
BatchAxes axes_in(const Tree& tree, nb::handle axes, std::string_view what) {
  const Objects given = tree.counterparts(axes, "vmap", what, true);
  BatchAxes result;
  for (std::size_t leaf = 0; leaf < given.size(); ++leaf) {
    std::optional<int> axis;
    if (!nb::try_cast(given[leaf], axis)) {
      fail("vmap", what, " must hold integers or None, but it holds ",
           nb::repr(given[leaf]).c_str());
    }
    if (array_in(tree.leaves()[leaf]) != nullptr) {
      result.push_back(axis);
    } else if (axis) {
      require_no_hidden_arrays(tree, leaf, "vmap", what);
      const nb::object& object = tree.leaves()[leaf];
      if (PyObject_CheckBuffer(object.ptr()) != 0 && !to_scalar(object)) {
        fail("vmap", "only arrays can be mapped, not ", class_name(object),
             "; convert it with mx.array, or give None for it in ", what);
      }
    }
  }
  return result;
}

/// The axes of a lone argument or result may be given with or without a tuple around them.
nb::object axes_of_sole(nb::handle axes) {
  const bool is_wrapped = is_list_or_tuple(axes) && nb::len(axes) == 1;
  return is_wrapped ? nb::object(axes[0]) : nb::borrow(axes);
}

/// What a mapped function stores in the modules that it is given. It leaves the batch as more
/// results, each along the axis of the array that it replaces.
class MappedState {
 public:
  MappedState(ModuleCopies copies, const Arrays& examples, const BatchAxes& axes,
              const Arrays& results)
      : copies_(std::move(copies)) {
    for (const auto& [object, replaced] : copies_.find_changes()) {
      const Array& array = *array_in(object);
      const auto place = std::ranges::find_if(
          examples, [&replaced = replaced](const Array& a) { return replaced && replaced->is(a); });
      slots_.push_back(
          {object, place != examples.end() ? axes[place - examples.begin()] : std::nullopt,
           std::ranges::any_of(results, [&](const Array& result) { return result.is(array); })});
      arrays_.push_back(array);
    }
  }

  const Arrays& arrays() const { return arrays_; }

  void write_back(const Batches& values, std::int64_t size) const {
    bool fits = true;
    for (std::size_t index = 0; index < slots_.size(); ++index) {
      const Slot& slot = slots_[index];
      if (slot.axis || !values[index].batched) {
        *array_in(slot.object) = place_batch_axis(values[index], slot.axis, size);
      } else if (slot.is_returned) {
        fits = false;
      } else {
        fail<TraceError>("vmap", "the function stores an array that varies with the batch in a ",
                         "module that the whole batch shares, as BatchNorm does in training mode. ",
                         "Call the module's eval() first, or return the module");
      }
    }
    if (fits) copies_.write_back();
  }

 private:
  struct Slot {
    nb::object object;
    std::optional<int> axis;
    bool is_returned;
  };

  ModuleCopies copies_;
  std::vector<Slot> slots_;
  Arrays arrays_;
};

nb::object call_mapped(nb::handle function, nb::handle in_axes, nb::handle out_axes,
                       const nb::tuple& args, const nb::dict& kwargs) {
  if (!kwargs.empty()) {
    throw nb::type_error(
        "[vmap] a mapped function takes positional arguments only, so that each has its place in "
        "in_axes; bind the others with functools.partial");
  }
  const Tree arguments(args);
  const nb::object axes =
      args.size() == 1 ? nb::make_tuple(axes_of_sole(in_axes)) : nb::borrow(in_axes);
  const BatchAxes input_axes = axes_in(arguments, axes, "in_axes");
  const Batches inputs = batch_axes_first(arguments.arrays(), input_axes);
  std::optional<Tree> result;
  std::optional<MappedState> state;
  bool is_sole = false;
  const auto flat = [&](const Arrays& examples) {
    const ModuleCopies copies(args, arguments, examples);
    const nb::object returned = function(*copies.arguments());
    is_sole = array_in(returned) != nullptr;
    const Arrays results = result.emplace(returned).arrays();
    return joined(results, state.emplace(copies, examples, input_axes, results).arrays());
  };
  const Batches outputs = batch(flat, inputs, function_name(function));
  const BatchAxes places =
      axes_in(result.value(), is_sole ? axes_of_sole(out_axes) : out_axes, "out_axes");
  Arrays arrays;
  for (std::size_t index = 0; index < places.size(); ++index) {
    arrays.push_back(place_batch_axis(outputs[index], places[index], batch_size(inputs)));
  }
  state.value().write_back(part_of(outputs, places.size()), batch_size(inputs));
  return result.value().with_arrays(arrays);
}

}  // namespace

void require_no_hidden_arrays(const Tree& tree, std::size_t leaf, std::string_view operation,
                              std::string_view what) {
  const nb::object& object = tree.leaves()[leaf];
  if (array_in(object) != nullptr || object.is_none() || PyLong_CheckExact(object.ptr()) ||
      PyFloat_CheckExact(object.ptr()) ||
      !nb::cast<bool>(capture_helper("kinds", "hides_arrays")(object))) {
    return;
  }
  fail(operation, what, tree.path_of(leaf), " concerns a ", class_name(object),
       " that holds arrays, ", "but only lists, tuples, dicts and dataclasses are looked into");
}

nb::object wrap(nb::handle function, nb::handle implementation, const nb::tuple& bound) {
  return nb::module_::import_("plait._transforms.wrapping")
      .attr("wrap")(function, implementation, *bound);
}

std::string function_name(nb::handle function) {
  return nb::cast<std::string>(
      nb::module_::import_("plait._transforms.wrapping").attr("name_of")(function));
}

void bind_transforms(nb::module_& module) {
  bind_host(module);
  module.def(
      "eval", [](const nb::args& trees) { eval(arrays_in(trees)); },
      nb::sig("def eval(*args: object) -> None"),
      "Computes the arrays in the given lists, tuples and dicts.\n\n"
      "Inside `compile` or `vmap` it leaves traced arrays alone: it is only a hint.");
  module.def(
      "async_eval", [](const nb::args& trees) { async_eval(arrays_in(trees)); },
      nb::sig("def async_eval(*args: object) -> None"),
      "As `eval`, but it may return before the work is done, so that the next graph can be "
      "built.\n\n"
      "To read or evaluate one of the arrays then waits for it, and raises if its work has "
      "failed.");
  module.def("export_to_dot", write_dot,
             nb::sig("def export_to_dot(file: object, *args: object, **kwargs: object) -> None"),
             "Writes the work that the arrays still wait for to a path or a text file, for "
             "Graphviz.\n\nA compiled call is a cluster, and each fused region one filled box.");
  module.def(
      "vmap",
      [](const nb::callable& fun, nb::handle in_axes, nb::handle out_axes) {
        return wrap(fun,
                    nb::cpp_function(call_mapped, nb::arg(), nb::arg().none(), nb::arg().none(),
                                     nb::arg(), nb::arg()),
                    nb::make_tuple(fun, in_axes, out_axes));
      },
      "fun"_a, "in_axes"_a.none() = 0, "out_axes"_a.none() = 0,
      nb::sig("def vmap(fun: collections.abc.Callable[..., typing.Any], in_axes: object = 0, "
              "out_axes: object = 0) -> collections.abc.Callable[..., typing.Any]"),
      "Makes a function that applies `fun` to each slice along an axis, as one batch.\n\n"
      "`in_axes` and `out_axes` give the axis of each argument and result: one integer for all, "
      "or a tree of them. None marks an array that the whole batch shares.");
  module.def("_array_id", [](const Array& array) {
    return reinterpret_cast<std::uintptr_t>(array.value().get());
  });
  bind_derivatives(module);
  bind_custom_function(module);
  bind_control_flow(module);
  bind_eval_shape(module);
  bind_compile(module);
}

}  // namespace plait::python
