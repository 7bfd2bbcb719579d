// cond, scan and while_loop over trees.
#include "plait/control_flow.h"

#include <map>

#include "capture/tracker.h"
#include "core/error.h"
#include "transforms/parts.h"
#include "transforms/tree.h"

namespace plait::python {
namespace {

/// The dtypes that Python numbers among a tree's leaves have taken from their counterparts.
using Adopted = std::map<std::size_t, Dtype>;

/// Thrown when a number takes another dtype, so that the functions are traced again.
struct DtypeAdopted {};

template <class Attempt>
auto until_dtypes_settle(const Attempt& attempt) {
  for (Adopted adopted;;) {
    try {
      return attempt(adopted);
    } catch (const DtypeAdopted&) {
      continue;
    }
  }
}

/// A tree that goes into or comes out of a body, with its numbers and NumPy arrays as arrays.
class Values {
 public:
  explicit Values(nb::handle object, const Adopted& adopted = {})
      : given_(object), tree_(as_arrays(adopted)) {}

  const Tree* operator->() const { return &tree_; }

  void require_visible(const char* operation, const char* what) const {
    for (std::size_t leaf = 0; leaf < tree_.leaves().size(); ++leaf) {
      require_no_hidden_arrays(tree_, leaf, operation, what);
    }
  }

  /// The arrays of `other`, which must match this tree. A number on either side takes the dtype of
  /// its counterpart, if it can. `what` names `other`, and `source` this tree.
  Arrays matching(nb::handle other, Adopted& adopted, const char* operation,
                  const std::string& what, const char* source) const {
    const Objects others = tree_.counterparts(other, operation, what);
    Arrays arrays;
    for (std::size_t leaf = 0; leaf < others.size(); ++leaf) {
      const nb::object& own = tree_.leaves()[leaf];
      const Array* like = array_in(own);
      nb::object theirs = others[leaf];
      if (like != nullptr && is_operand(theirs)) {
        const auto number = to_scalar(theirs);
        arrays.push_back(number ? to_array(theirs, promote_types(like->dtype(), *number))
                                : to_array(theirs));
        if (arrays.back().type() == like->type()) continue;
        adopt(leaf, arrays.back(), adopted);
        theirs = nb::cast(arrays.back(), nb::rv_policy::copy);
      } else if (like == nullptr && !is_operand(theirs) && same_value(own, theirs)) {
        continue;
      }
      const std::string path = tree_.path_of(leaf);
      fail(operation, what, " has ", describe(theirs), path.empty() ? "" : " at " + path, ", but ",
           source, " has ", describe(own), ". They must agree in shape and dtype.");
    }
    return arrays;
  }

 private:
  Tree as_arrays(const Adopted& adopted) const {
    Objects leaves = given_.leaves();
    for (std::size_t leaf = 0; leaf < leaves.size(); ++leaf) {
      if (array_in(leaves[leaf]) != nullptr || !is_operand(leaves[leaf])) continue;
      const auto dtype = adopted.contains(leaf) ? std::optional(adopted.at(leaf)) : std::nullopt;
      leaves[leaf] = nb::cast(to_array(leaves[leaf], dtype));
    }
    return Tree(given_.with_leaves(leaves));
  }

  void adopt(std::size_t leaf, const Array& counterpart, Adopted& adopted) const {
    if (leaf >= given_.leaves().size() || counterpart.ndim() > 0) return;
    const auto number = to_scalar(given_.leaves()[leaf]);
    const Dtype dtype = counterpart.dtype();
    if (number && promote_types(dtype, *number) == dtype && adopted.emplace(leaf, dtype).second) {
      throw DtypeAdopted();
    }
  }

  Tree given_;
  Tree tree_;
};

/// "body, called at file:line,".
std::string called(nb::handle body) {
  return text(function_name(body), ", called", at_line(host().current_line()), ",");
}

/// Calls a body, which may not write state: it would be written once, whatever then runs.
nb::object call_body(const char* operation, nb::handle body, nb::handle arguments) {
  open_traces().back()->name_function(function_name(body));
  // The plain trees among the arguments are the body's own, but not modules and other objects.
  nb::list objects(
      nb::module_::import_("plait._transforms.branches").attr("modules_in")(arguments));
  const Tree tree(arguments);
  for (const nb::object& leaf : tree.leaves()) {
    if (array_in(leaf) == nullptr) objects.append(leaf);
  }
  Tracker tracker({objects, nb::none(), nb::none(), nb::none(), nb::borrow(body)});
  nb::object result;
  tracker.observe([&] { result = body(*arguments); });
  const nb::object path =
      capture_helper("changes", "first_write")(tracker.search(), tracker.assigned());
  if (!path.is_none()) {
    fail<TraceError>(operation, called(body), " writes to ", nb::cast<std::string>(path),
                     ". It is traced once, however often it runs, so pass that value in and out as "
                     "an argument and a result, or put the old one back before returning.");
  }
  return result;
}

nb::object call_cond(nb::handle predicate, const nb::callable& if_true,
                     const nb::callable& if_false, const nb::args& args) {
  const Values operands(args);
  return until_dtypes_settle([&](Adopted& adopted) {
    std::optional<Values> result;
    const auto first = [&](const Arrays& tracers) {
      result.emplace(call_body("cond", if_true, operands->with_arrays(tracers)), adopted);
      result->require_visible("cond", "the result");
      return (*result)->arrays();
    };
    const auto second = [&](const Arrays& tracers) {
      return result.value().matching(
          call_body("cond", if_false, operands->with_arrays(tracers)), adopted, "cond",
          "the result of the false branch " + called(if_false), "that of the true branch");
    };
    const Arrays outputs = cond(to_array(predicate), first, second, operands->arrays());
    return result.value()->with_arrays(outputs);
  });
}

Arrays next_carry(const char* operation, nb::handle body, const Values& carry, nb::handle returned,
                  Adopted& adopted) {
  carry.require_visible(operation, "the carry");
  return carry.matching(returned, adopted, operation, "the carry from " + called(body),
                        "the initial one");
}

nb::tuple call_scan(const nb::callable& function, nb::handle init, nb::handle xs,
                    std::optional<std::int64_t> length, bool reverse) {
  const Values sequences(xs);
  sequences.require_visible("scan", "xs");
  return until_dtypes_settle([&](Adopted& adopted) -> nb::tuple {
    const Values carry(init, adopted);
    std::optional<Values> results;
    const auto body = [&](const Arrays& carried, const Arrays& rows) {
      const nb::object pair =
          call_body("scan", function,
                    nb::make_tuple(carry->with_arrays(carried), sequences->with_arrays(rows)));
      if (!nb::isinstance<nb::tuple>(pair) || nb::len(pair) != 2) {
        fail("scan", called(function), " must return a pair (carry, result), where the result may ",
             "be None, but it gave a value of type ", class_name(pair));
      }
      results.emplace(nb::object(pair[1])).require_visible("scan", "the result");
      return Scanned{next_carry("scan", function, carry, nb::object(pair[0]), adopted),
                     (*results)->arrays()};
    };
    const Scanned scanned = scan(body, carry->arrays(), sequences->arrays(), {length, reverse});
    return nb::make_tuple(carry->with_arrays(scanned.carry),
                          results.value()->with_arrays(scanned.results));
  });
}

nb::object call_while(const nb::callable& cond_fun, const nb::callable& body_fun, nb::handle init) {
  return until_dtypes_settle([&](Adopted& adopted) {
    const Values carry(init, adopted);
    const auto call = [&](nb::handle function, const Arrays& carried) {
      return call_body("while_loop", function, nb::make_tuple(carry->with_arrays(carried)));
    };
    const auto condition = [&](const Arrays& carried) { return to_array(call(cond_fun, carried)); };
    const auto body = [&](const Arrays& carried) {
      return next_carry("while_loop", body_fun, carry, call(body_fun, carried), adopted);
    };
    return carry->with_arrays(while_loop(condition, body, carry->arrays()));
  });
}

}  // namespace

void bind_control_flow(nb::module_& module) {
  module.def("cond", call_cond, "pred"_a, "true_fun"_a, "false_fun"_a, "operands"_a,
             nb::sig("def cond(pred: array | bool, true_fun: collections.abc.Callable[..., "
                     "typing.Any], false_fun: collections.abc.Callable[..., typing.Any], "
                     "*operands: object) -> typing.Any"),
             "`true_fun(*operands)` if `pred` holds, else `false_fun(*operands)`.\n\n"
             "Both are traced, and must give trees of the same shapes and dtypes. Only one runs, "
             "unless `vmap` batches `pred`.");
  module.def("scan", call_scan, "fun"_a, "init"_a.none(), "xs"_a.none() = nb::none(),
             "length"_a = nb::none(), "reverse"_a = false,
             nb::sig("def scan(fun: collections.abc.Callable[[typing.Any, typing.Any], "
                     "tuple[typing.Any, typing.Any]], init: object, xs: object = None, length: int "
                     "| None = None, reverse: bool = False) -> tuple[typing.Any, typing.Any]"),
             "Runs `carry, y = fun(carry, x)` for each `x` along the first axis of `xs`, and gives "
             "the last carry and the stacked `y`.\n\n"
             "All three may be trees. `fun` is traced once, whatever the length.");
  module.def(
      "while_loop", call_while, "cond_fun"_a, "body_fun"_a, "init"_a.none(),
      nb::sig("def while_loop(cond_fun: collections.abc.Callable[[typing.Any], array], "
              "body_fun: collections.abc.Callable[[typing.Any], typing.Any], init: object) "
              "-> typing.Any"),
      "Runs `carry = body_fun(carry)` while `cond_fun(carry)` holds, and gives the carry.\n\n"
      "It has forward-mode derivatives only; `scan` has both.");
}

}  // namespace plait::python
