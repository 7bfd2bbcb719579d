// grad, value_and_grad, vjp and jvp over trees.
#include <numeric>

#include "core/error.h"
#include "graph/node.h"
#include "plait/ops/creation.h"
#include "plait/transforms.h"
#include "transforms/module_copies.h"
#include "transforms/parts.h"
#include "transforms/tree.h"

namespace plait::python {
namespace {

nb::list as_list(nb::handle object) {
  return is_list_or_tuple(object) ? nb::list(nb::tuple(object)) : nb::list(nb::make_tuple(object));
}

/// The arguments that a gradient is taken by: `(list of positional ones, dict of named ones)`.
nb::tuple chosen_arguments(const nb::list& positions, const nb::list& names, const nb::tuple& args,
                           const nb::dict& kwargs) {
  nb::list positional;
  for (const nb::handle position : positions) {
    if (nb::cast<std::size_t>(position) >= args.size()) {
      fail("grad", "argnums has ", nb::cast<std::size_t>(position), ", but the function was given ",
           args.size(), " positional arguments");
    }
    positional.append(args[nb::cast<std::size_t>(position)]);
  }
  nb::dict named;
  for (const nb::handle name : names) {
    if (!kwargs.contains(name)) {
      fail("grad", "argnames has ", nb::repr(name).c_str(), ", but no such keyword was given");
    }
    named[name] = kwargs[name];
  }
  return nb::make_tuple(positional, named);
}

nb::object call_with_gradient(nb::handle function, const nb::list& positions, const nb::list& names,
                              bool with_value, const nb::tuple& args, const nb::dict& kwargs) {
  const nb::tuple originals = chosen_arguments(positions, names, args, kwargs);
  const Tree chosen(originals);
  chosen.require_arrays("grad", "an argument to differentiate by");
  if (chosen.arrays().empty()) {
    fail("grad", "the arguments to differentiate by hold no array; is every parameter frozen?");
  }
  nb::object value;
  const auto flat = [&](const Arrays& tracers) -> Arrays {
    const ModuleCopies copies(originals, chosen, tracers);
    const nb::object& traced = copies.arguments();
    nb::list all_args = as_list(args);
    for (std::size_t index = 0; index < positions.size(); ++index) {
      all_args[nb::cast<std::size_t>(positions[index])] = traced[0][index];
    }
    value = function(*all_args, **nb::object(kwargs.attr("__or__")(traced[1])));
    copies.keep_changes();
    if (!with_value && is_list_or_tuple(value)) {
      fail("grad",
           "the function must return one scalar array; to have other results back as well, use "
           "value_and_grad");
    }
    const nb::object loss =
        is_list_or_tuple(value) && nb::len(value) > 0 ? nb::object(value[0]) : value;
    if (array_in(loss) == nullptr) {
      fail("grad", "the function must return a scalar array, or a tuple that starts with one, but ",
           "it gave a value of type ", class_name(loss));
    }
    return {*array_in(loss)};
  };
  const Arrays primals = chosen.arrays();
  std::vector<int> all(primals.size());
  std::iota(all.begin(), all.end(), 0);
  const nb::object both =
      chosen.with_arrays(value_and_grad(flat, all)(primals).derivatives, Tree::Dicts::Plain);

  nb::object gradients = nb::none();
  if (positions.size() == 1) gradients = both[0][0];
  if (positions.size() > 1) gradients = nb::tuple(nb::object(both[0]));
  if (!names.empty()) gradients = nb::make_tuple(gradients, both[1]);
  return with_value ? nb::make_tuple(value, gradients) : gradients;
}

template <bool with_value>
nb::object differentiate(const nb::callable& function, const std::optional<Integers>& argnums,
                         nb::handle argnames) {
  const nb::list names =
      nb::isinstance<nb::str>(argnames) ? as_list(argnames) : nb::list(nb::tuple(argnames));
  Shape positions = argnums ? argnums->values : Shape(names.empty() ? 1 : 0, 0);
  if (positions.empty() && names.empty()) fail("grad", "argnums and argnames are both empty");
  for (const std::int64_t position : positions) {
    if (position < 0 || std::ranges::count(positions, position) > 1) {
      fail("grad", "argnums must be distinct and not negative, but it is ", to_string(positions));
    }
  }
  std::ranges::sort(positions);  // As MLX does.
  return wrap(function, nb::cpp_function(call_with_gradient),
              nb::make_tuple(function, positions, names, with_value));
}

/// `function(*primals)` as a function of arrays. `result` gets the list of what it returns.
Function flattened(nb::handle function, nb::handle primals, const Tree& inputs,
                   std::optional<Tree>& result) {
  return [function, primals, &inputs, &result](const Arrays& tracers) {
    const ModuleCopies copies(primals, inputs, tracers);
    result.emplace(as_list(function(*copies.arguments())));
    copies.keep_changes();
    return result->arrays();
  };
}

/// The cotangents, with zeros for the results of `stop_gradient` if those were left out.
nb::list with_stopped(const nb::list& cotangents, const Arrays& outputs) {
  const auto is_stopped = [](const Array& output) {
    return produced_by<StopGradient>(output) != nullptr;
  };
  if (cotangents.size() + std::ranges::count_if(outputs, is_stopped) != outputs.size())
    return cotangents;
  nb::list all;
  std::size_t given = 0;
  for (const Array& output : outputs) {
    all.append(is_stopped(output) ? nb::cast(zeros_like(output)) : nb::object(cotangents[given++]));
  }
  return all;
}

nb::tuple call_vjp(const nb::callable& function, nb::handle primals, nb::handle cotangents) {
  const nb::list listed = as_list(primals);
  const Tree inputs(listed);
  inputs.require_arrays("vjp", "a primal");
  std::optional<Tree> result;
  // The cotangents are matched to the result's structure, which is known only once it has run.
  Arrays seeds;
  const auto flat = [&](const Arrays& tracers) {
    Arrays outputs = flattened(function, listed, inputs, result)(tracers);
    nb::list given = as_list(cotangents);
    if (given.size() < nb::len(result.value().with_arrays(outputs)))
      given = with_stopped(given, outputs);
    seeds = result.value().arrays_like(given, "vjp", "cotangents");
    return outputs;
  };
  const Differentiated both = vjp(flat, inputs.arrays(), seeds);
  return nb::make_tuple(result.value().with_arrays(both.outputs),
                        inputs.with_arrays(both.derivatives, Tree::Dicts::Plain));
}

nb::tuple call_jvp(const nb::callable& function, nb::handle primals, nb::handle tangents) {
  const nb::list listed = as_list(primals);
  const Tree inputs(listed);
  inputs.require_arrays("jvp", "a primal");
  std::optional<Tree> result;
  const Differentiated both = jvp(flattened(function, listed, inputs, result), inputs.arrays(),
                                  inputs.arrays_like(as_list(tangents), "jvp", "tangents"));
  return nb::make_tuple(result.value().with_arrays(both.outputs),
                        result.value().with_arrays(both.derivatives));
}

}  // namespace

void bind_derivatives(nb::module_& module) {
  module.def("grad", differentiate<false>, "fun"_a, "argnums"_a = nb::none(),
             "argnames"_a = nb::list(),
             nb::sig("def grad(fun: collections.abc.Callable[..., typing.Any], argnums: int | "
                     "collections.abc.Sequence[int] | None = None, argnames: str | "
                     "collections.abc.Sequence[str] = []) -> collections.abc.Callable[..., "
                     "typing.Any]"),
             "Makes a function that gives the gradient of `fun`. See `value_and_grad`.");
  module.def("value_and_grad", differentiate<true>, "fun"_a, "argnums"_a = nb::none(),
             "argnames"_a = nb::list(),
             nb::sig("def value_and_grad(fun: collections.abc.Callable[..., typing.Any], argnums: "
                     "int | collections.abc.Sequence[int] | None = None, argnames: str | "
                     "collections.abc.Sequence[str] = []) -> collections.abc.Callable[..., "
                     "tuple[typing.Any, typing.Any]]"),
             "Makes a function that gives the result of `fun` and its gradient.\n\n"
             "`fun` returns a scalar array, or a tuple that starts with one. The gradient is taken "
             "by the first argument, which may be a tree, or by those in `argnums` (a tuple comes "
             "back for several, in the order of the arguments). With `argnames` it is a pair: the "
             "positional gradients, and a dict "
             "of the named ones. Integer arrays beside floating ones are constants, and get zeros; "
             "on their own they are taken as float32.");
  module.def("vjp", call_vjp, "fun"_a, "primals"_a, "cotangents"_a,
             nb::sig("def vjp(fun: collections.abc.Callable[..., typing.Any], primals: "
                     "collections.abc.Sequence[typing.Any], cotangents: "
                     "collections.abc.Sequence[typing.Any]) -> tuple[list[typing.Any], "
                     "list[typing.Any]]"),
             "Reverse mode: the list of results of `fun(*primals)`, and the cotangent of each "
             "primal, given that of each result.");
  module.def("jvp", call_jvp, "fun"_a, "primals"_a, "tangents"_a,
             nb::sig("def jvp(fun: collections.abc.Callable[..., typing.Any], primals: "
                     "collections.abc.Sequence[typing.Any], tangents: "
                     "collections.abc.Sequence[typing.Any]) -> tuple[list[typing.Any], "
                     "list[typing.Any]]"),
             "Forward mode: the list of results of `fun(*primals)`, and the tangent of each, given "
             "that of each primal.");
}

}  // namespace plait::python
