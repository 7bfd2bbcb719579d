// compile and explain.
#include "capture/compiled.h"
#include "core/error.h"
#include "transforms/parts.h"

namespace plait::python {
namespace {

constexpr const char* cache_attribute = "_plait_compiled";

int traverse_compiled(PyObject* self, visitproc visit, void* arg) {
  Py_VISIT(Py_TYPE(self));
  return nb::inst_ready(self) ? nb::inst_ptr<Compiled>(self)->traverse(visit, arg) : 0;
}

int clear_compiled(PyObject* self) {
  if (nb::inst_ready(self)) nb::inst_ptr<Compiled>(self)->clear();
  return 0;
}

nb::object compile_function(const nb::callable& function, nb::handle inputs, nb::handle outputs,
                            bool shapeless, bool strict) {
  for (const nb::handle state : {inputs, outputs}) {
    if (array_in(state) == nullptr) continue;
    fail("compile",
         "inputs= and outputs= take the list, dict or module through which the function ",
         "reaches its state, not a bare array");
  }
  const nb::object compiled =
      nb::cast(Compiled(function, nb::make_tuple(inputs, outputs), shapeless, strict));
  nb::object wrapper = wrap(function, compiled, nb::tuple());
  wrapper.attr(cache_attribute) = compiled;
  return wrapper;
}

Explanation explain(nb::handle function, std::optional<int> threads) {
  const nb::object compiled = nb::getattr(function, cache_attribute, nb::none());
  if (!nb::isinstance<Compiled>(compiled)) {
    fail("explain", "expected a function that mx.compile returned, but got ", describe(function));
  }
  return nb::cast<const Compiled&>(compiled).explain(threads);
}

void bind_explanation(nb::module_& module) {
  const auto print = [](const Explanation& explanation) { return to_string(explanation); };
  nb::class_<ExplainedStep>(module, "ExplainedStep",
                            "How one kernel would share its work. This is estimated, not timed.")
      .def_ro("name", &ExplainedStep::name, "The kernel, such as 'matmul'.")
      .def_ro("operands", &ExplainedStep::operands, "The dtypes and shapes of inputs and outputs.")
      .def_ro("microkernel", &ExplainedStep::microkernel, "For a product or attention, or else ''.")
      .def_ro("pieces", &ExplainedStep::pieces, "The tasks that threads can take at the same time.")
      .def_ro("packed_bytes", &ExplainedStep::packed_bytes,
              "What it copies of its factors, if its experts get equal shares.")
      .def_ro("seconds", &ExplainedStep::seconds, "Roughly what one thread would take, or zero.")
      .def("__repr__", [](const ExplainedStep& step) {
        return text("<", step.name, " ", step.operands, ": ", step.pieces, " pieces, ",
                    step.packed_bytes, " bytes packed>");
      });
  nb::class_<Explanation>(module, "Explanation", "What a compiled function has done so far.")
      .def_ro("traces", &Explanation::traces, "How often it was traced.")
      .def_ro("reasons", &Explanation::reasons, "Why, for each of the latest hundred traces.")
      .def_ro("kernels", &Explanation::kernels, "How many kernels the latest call runs.")
      .def_ro("peak_bytes", &Explanation::peak_bytes, "How much memory the latest call allocates.")
      .def_ro("captured", &Explanation::captured, "The paths of the arrays that are its state.")
      .def_ro("fallbacks", &Explanation::fallbacks, "Why some calls run uncompiled.")
      .def_ro("steps", &Explanation::steps, "A new list of the latest call's kernels, in order.")
      .def("__str__", print)
      .def("__repr__", print);
  module.def("explain", explain, "compiled"_a, nb::kw_only(), "threads"_a = nb::none(),
             "Tells how a function from `compile` was traced, and what a call of it does.\n\n"
             "With `threads`, the steps and the peak are those of a machine with so many cores.");
}

}  // namespace

void bind_compile(nb::module_& module) {
  static const std::array<PyType_Slot, 3> slots = {
      {{Py_tp_traverse, reinterpret_cast<void*>(traverse_compiled)},
       {Py_tp_clear, reinterpret_cast<void*>(clear_compiled)},
       {0, nullptr}}};
  nb::class_<Compiled>(module, "_Compiled", nb::type_slots(slots.data()))
      .def("__call__", &Compiled::call,
           nb::sig("def __call__(self, args: object, kwargs: object, /) -> typing.Any"))
      .def_prop_ro("function", &Compiled::function)
      .def_prop_ro("state", &Compiled::state);
  bind_explanation(module);

  module.def(
      "compile", compile_function, "fun"_a, "inputs"_a.none() = nb::none(),
      "outputs"_a.none() = nb::none(), "shapeless"_a = false, "strict"_a = false,
      nb::sig("def compile(fun: collections.abc.Callable[..., typing.Any], inputs: object = None, "
              "outputs: object = None, shapeless: bool = False, strict: bool = False) -> "
              "collections.abc.Callable[..., typing.Any]"),
      "Makes a version of `fun` that is traced once and then runs as one fused plan.\n\n"
      "It gives what `fun` gives, or says why not. Whatever `fun` can reach, such as modules, "
      "optimizers, closed-over arrays and the random key, is read and written on each call. "
      "`inputs` "
      "and `outputs` may list state, but need not. `shapeless` says that new shapes are expected, "
      "so tracing for each is no cause "
      "for a warning. `strict` turns every `CompileWarning` into a `TraceError`.");
  module.def("disable_compile", disable_compile,
             "Makes compiled functions run as plain ones, as does setting PLAIT_DISABLE_COMPILE.");
  module.def("enable_compile", enable_compile, "Undoes `disable_compile`.");
  bind_places(module);
}

}  // namespace plait::python
