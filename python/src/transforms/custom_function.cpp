// checkpoint and custom_function: Python functions that become one node with rules of its own.
#include "capture/tracker.h"
#include "core/error.h"
#include "graph_references.h"
#include "plait/ops.h"
#include "plait/transforms.h"
#include "transforms/module_copies.h"
#include "transforms/parts.h"
#include "transforms/tree.h"

namespace plait::python {
namespace {

/// What the rules need of one call when they run later. A graph holds this, so all of it is in one
/// list, which a compiled function can show to the garbage collector.
class RuleContext {
 public:
  enum Slot : std::uint8_t { Vjp, Jvp, Vmap, Arguments, Keywords, Result };

  RuleContext(nb::handle function, const nb::args& args, const nb::kwargs& kwargs) {
    for (const char* rule : {"_vjp", "_jvp", "_vmap"}) {
      objects_->append(nb::getattr(function, rule, nb::none()));
    }
    add_structure(Tree(args));
    add_structure(Tree(kwargs));
    Tracker::report_graph_references(objects_);
  }

  /// Keeps the next slot's tree, without its arrays.
  void add_structure(const Tree& tree) const {
    objects_->append(tree.with_arrays(Arrays(tree.leaves().size(), Array(false))));
  }

  bool has(Slot rule) const { return !object(rule).is_none(); }

  Arrays vjp(const Arrays& primals, const Arrays& cotangents, const Arrays& outputs) const {
    const Tree given(call(Vjp, primals, as_given(primals), tree(Result).with_arrays(cotangents),
                          tree(Result).with_arrays(outputs)));
    const Objects leaves = tree(Arguments).leaves();
    if (given.leaves().size() != leaves.size()) return given.arrays();
    Arrays results;  // Matched by place, so that None can stand for zero.
    for (std::size_t leaf = 0; leaf < leaves.size(); ++leaf) {
      if (array_in(leaves[leaf]) == nullptr) continue;
      const nb::object& cotangent = given.leaves()[leaf];
      results.push_back(cotangent.is_none() ? zeros_like(primals[results.size()])
                                            : to_array(cotangent));
    }
    return results;
  }

  Arrays jvp(const Arrays& primals, const Arrays& tangents) const {
    return tree(Result).arrays_like(call(Jvp, primals, as_given(primals), as_given(tangents)),
                                    "custom_function.jvp", "the rule's result");
  }

  BatchedOutputs vmap(const Arrays& inputs, const BatchAxes& axes) const {
    const Tree arguments = tree(Arguments);
    const Tree result = tree(Result);
    Objects leaves;
    auto axis = axes.begin();
    for (const nb::object& leaf : arguments.leaves()) {
      leaves.push_back(array_in(leaf) != nullptr ? nb::cast(*axis++) : nb::none());
    }
    const nb::object given = call(Vmap, inputs, as_given(inputs),
                                  sole(arguments.with_leaves(leaves, Tree::Dicts::Plain)));
    if (!nb::isinstance<nb::tuple>(given) || nb::len(given) != 2) {
      fail("custom_function.vmap", "the rule must return a pair: the outputs and their axes");
    }
    BatchedOutputs batched{
        result.arrays_like(nb::object(given[0]), "custom_function.vmap", "the outputs"), {}};
    const Objects places =
        result.counterparts(nb::object(given[1]), "custom_function.vmap", "the axes", true);
    for (std::size_t leaf = 0; leaf < places.size(); ++leaf) {
      if (array_in(result.leaves()[leaf]) == nullptr) continue;
      if (!nb::try_cast(places[leaf], batched.axes.emplace_back())) {
        fail("custom_function.vmap", "an axis must be an integer or None");
      }
    }
    return batched;
  }

 private:
  nb::object object(Slot slot) const { return (*objects_)[std::size_t{slot}]; }
  Tree tree(Slot slot) const { return Tree(object(slot)); }

  /// A rule gets a lone argument as itself, and several as a tuple.
  static nb::object sole(const nb::object& all) { return nb::len(all) == 1 ? all[0] : all; }
  nb::object as_given(const Arrays& arrays) const {
    return sole(tree(Arguments).with_arrays(arrays));
  }

  /// The arrays among the keywords are the last of `inputs`.
  template <class... Positional>
  nb::object call(Slot rule, const Arrays& inputs, const Positional&... positional) const {
    const Arrays settings = part_of(inputs, tree(Arguments).arrays().size());
    return object(rule)(positional..., **tree(Keywords).with_arrays(settings));
  }

  std::shared_ptr<nb::list> objects_ = graph_reference(nb::list());
};

/// Keeps the function and its rules as attributes, where the garbage collector can see them.
struct CustomFunction {};

nb::object call_custom(nb::pointer_and_handle<CustomFunction> self, const nb::args& args,
                       const nb::kwargs& kwargs) {
  const nb::object function = self.h.attr("__wrapped__");
  if (open_traces().empty()) return function(*args, **kwargs);
  const RuleContext context(self.h, args, kwargs);
  CustomRules rules{.settings = Tree(kwargs).arrays().size()};
  if (context.has(RuleContext::Vjp)) rules.vjp = std::bind_front(&RuleContext::vjp, context);
  if (context.has(RuleContext::Jvp)) rules.jvp = std::bind_front(&RuleContext::jvp, context);
  if (context.has(RuleContext::Vmap)) rules.vmap = std::bind_front(&RuleContext::vmap, context);

  const nb::tuple originals = nb::make_tuple(args, kwargs);
  const Tree arguments(originals);
  std::optional<Tree> result;
  const auto flat = [&](const Arrays& tracers) {
    const ModuleCopies copies(originals, arguments, tracers);
    const nb::object& traced = copies.arguments();
    context.add_structure(
        result.emplace(function(*nb::object(traced[0]), **nb::object(traced[1]))));
    copies.keep_changes();
    return result->arrays();
  };
  const Arrays outputs = custom_function(flat, std::move(rules))(arguments.arrays());
  return result.value().with_arrays(outputs);
}

nb::object call_checkpointed(nb::handle function, const nb::tuple& args, const nb::dict& kwargs) {
  // The function keeps its real arguments, modules included: whatever it uses is closed over.
  std::optional<Tree> result;
  const auto flat = [&](const Arrays& /*none*/) {
    return result.emplace(function(*args, **kwargs)).arrays();
  };
  const Arrays outputs = checkpoint(flat)({});
  return result.value().with_arrays(outputs);
}

auto rule_setter(const char* attribute) {
  return [attribute](nb::pointer_and_handle<CustomFunction> self, const nb::callable& rule) {
    self.h.attr(attribute) = rule;
    return rule;
  };
}

}  // namespace

void bind_custom_function(nb::module_& module) {
  module.def(
      "checkpoint",
      [](const nb::callable& fun) {
        return wrap(fun, nb::cpp_function(call_checkpointed), nb::make_tuple(fun));
      },
      "fun"_a,
      nb::sig("def checkpoint(fun: collections.abc.Callable[..., typing.Any]) -> "
              "collections.abc.Callable[..., typing.Any]"),
      "Makes a version of `fun` whose intermediate values are computed again for its gradient, "
      "not kept. Random draws repeat.");

  nb::class_<CustomFunction>(
      module, "custom_function", nb::dynamic_attr(), nb::is_weak_referenceable(),
      "A decorator that lets a function have its own `vjp`, `jvp` and `vmap`.\n\n"
      "A rule gets the positional arguments as a tuple, or a lone one as itself, and the keyword "
      "arguments as they were given. Arrays that the function closes over or takes by keyword are "
      "transformed through its body, as is everything when there is no rule.")
      .def(
          "__init__",
          [](nb::pointer_and_handle<CustomFunction> self, const nb::callable& f) {
            new (self.p) CustomFunction;
            nb::module_::import_("functools")
                .attr("update_wrapper")(self.h, f, "updated"_a = nb::tuple());
          },
          "f"_a,
          nb::sig("def __init__(self, f: collections.abc.Callable[..., typing.Any]) -> None"))
      .def("__call__", call_custom,
           nb::sig("def __call__(self, *args: typing.Any, **kwargs: typing.Any) -> typing.Any"))
      .def("vjp", rule_setter("_vjp"), "f"_a,
           nb::sig("def vjp(self, f: collections.abc.Callable[..., typing.Any]) -> "
                   "collections.abc.Callable[..., typing.Any]"),
           "Sets `f(primals, cotangents, outputs)`, which gives a cotangent for each array among "
           "the primals.")
      .def("jvp", rule_setter("_jvp"), "f"_a,
           nb::sig("def jvp(self, f: collections.abc.Callable[..., typing.Any]) -> "
                   "collections.abc.Callable[..., typing.Any]"),
           "Sets `f(primals, tangents)`, which gives the tangents of the outputs.")
      .def("vmap", rule_setter("_vmap"), "f"_a,
           nb::sig("def vmap(self, f: collections.abc.Callable[..., typing.Any]) -> "
                   "collections.abc.Callable[..., typing.Any]"),
           "Sets `f(inputs, axes)`, which gives the batched outputs and their batch axes.");
}

}  // namespace plait::python
