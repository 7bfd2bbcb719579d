// Python's calling conventions for exported and imported functions.
#include "io/export.h"

#include <nanobind/stl/unique_ptr.h>

#include "capture/places.h"
#include "core/error.h"
#include "io/python_files.h"
#include "plait/export.h"
#include "transforms/tree.h"

namespace plait::python {
namespace {

constexpr const char* exporting = "export_function";

struct Call {
  Arrays positional;
  Keywords keywords;
  std::vector<std::string> order;  // Of the keywords, as they were given.
};

Array required_array(const char* operation, nb::handle object, const std::string& what) {
  if (const Array* array = array_in(object)) return *array;
  fail(operation, "inputs are arrays, given one by one or else as one tuple, one dict, or both; ",
       "but ", what, " is ", describe(object));
}

Call parse_call(const char* operation, const nb::args& args, const nb::kwargs& kwargs) {
  nb::object positional = args;
  nb::dict named = kwargs;
  if (kwargs.empty() && !args.empty()) {
    const bool has_sequence = is_list_or_tuple(args[0]);
    const bool has_dict = nb::isinstance<nb::dict>(args[args.size() - 1]);
    if (args.size() == std::size_t{has_sequence} + std::size_t{has_dict}) {
      positional = has_sequence ? nb::object(args[0]) : nb::tuple();
      if (has_dict) named = nb::borrow<nb::dict>(args[args.size() - 1]);
    }
  }
  Call call;
  for (const nb::handle item : positional) {
    call.positional.push_back(
        required_array(operation, item, "argument " + std::to_string(call.positional.size())));
  }
  for (const auto [key, item] : named) {
    std::string name;
    if (!nb::try_cast(key, name)) fail(operation, "a keyword must be text, not ", describe(key));
    call.keywords.emplace(name, required_array(operation, item, name));
    call.order.push_back(std::move(name));
  }
  return call;
}

Arrays parse_outputs(nb::handle result) {
  Arrays outputs;
  for (const nb::handle item :
       is_list_or_tuple(result) ? nb::borrow(result) : nb::make_tuple(result)) {
    const Array* array = array_in(item);
    if (array == nullptr) {
      fail(exporting, "the function must return an array, or a flat tuple or list of arrays, but ",
           "its result holds ", describe(item), ". Flatten a tree with tree_flatten");
    }
    outputs.push_back(*array);
  }
  return outputs;
}

nb::tuple tuple_of(const Arrays& arrays) {
  return nb::tuple(nb::cast(arrays, nb::rv_policy::copy));
}

std::string file_path(const char* operation, nb::handle file) {
  if (!is_path(file)) {
    fail(operation, "needs a path, but got ", describe(file),
         ". An open file or a callback is not supported");
  }
  return to_path(operation, file);
}

/// An exporter, and the function that it traces until it is closed.
class FunctionExporter {
 public:
  FunctionExporter(nb::handle file, nb::object function, bool shapeless,
                   const std::optional<std::string>& metadata)
      : exporter_(file_path(exporting, file), metadata.value_or("")),
        function_(std::move(function)) {
    if (!shapeless) return;
    fail(exporting, "shapeless=True is not supported: shapes are fixed at export. Use mx.exporter ",
         "to store a signature for each shape");
  }

  ~FunctionExporter() { abandon(); }

  void add(const nb::args& args, const nb::kwargs& kwargs) {
    const nb::object function = function_;
    if (!function) fail<std::runtime_error>(exporting, "the exporter is closed");
    const Call given = parse_call(exporting, args, kwargs);
    const auto flat = [&](const Arrays& positional, const Keywords& keywords) {
      const nb::tuple listed = tuple_of(positional);
      nb::dict named;
      for (const std::string& name : given.order) {
        named[nb::cast(name)] = nb::cast(keywords.at(name), nb::rv_policy::copy);
      }
      nb::dict all;
      for (std::size_t place = 0; place < listed.size(); ++place) {
        all[nb::int_(place)] = listed[place];
      }
      all.update(named);
      return without_lost_writes(function, all,
                                 [&] { return parse_outputs(function(*listed, **named)); });
    };
    exporter_.add(flat, given.positional, given.keywords);
    is_unsaved_ = true;
  }

  void close() {
    if (!function_) return;
    is_unsaved_ = false;  // A failure is reported once.
    exporter_.close();
    discard();
  }

  void discard() { const nb::object function = std::move(function_); }

  // For the garbage collector: the function's globals often hold the exporter.

  static int clear(PyObject* self) {
    if (nb::inst_ready(self)) nb::inst_ptr<FunctionExporter>(self)->abandon();
    return 0;
  }

  static int traverse(PyObject* self, visitproc visit, void* arg) {
    Py_VISIT(Py_TYPE(self));
    if (nb::inst_ready(self)) Py_VISIT(nb::inst_ptr<FunctionExporter>(self)->function_.ptr());
    return 0;
  }

 private:
  /// One that nobody closed still writes what it has, as an open file would.
  void abandon() noexcept {
    const nb::error_scope pending;
    try {
      if (is_unsaved_) close();
    } catch (const std::exception& error) {
      PySys_WriteStderr("plait: an exporter that was left open failed: %.500s\n", error.what());
    }
    discard();
  }

  Exporter exporter_;
  nb::object function_;
  bool is_unsaved_ = false;
};

void export_once(nb::handle file, const nb::callable& function, const nb::args& args,
                 bool shapeless, const std::optional<std::string>& metadata,
                 const nb::kwargs& kwargs) {
  FunctionExporter exporter(file, function, shapeless, metadata);
  exporter.add(args, kwargs);
  exporter.close();
}

nb::object import_from(nb::handle file, bool return_metadata) {
  const ImportedFunction imported = import_function(file_path("import_function", file));
  const nb::object function = nb::cast(imported, nb::rv_policy::copy);
  return return_metadata ? nb::make_tuple(function, imported.metadata()) : function;
}

nb::tuple call_imported(const ImportedFunction& function, const nb::args& args,
                        const nb::kwargs& kwargs) {
  const Call call = parse_call("import_function", args, kwargs);
  return tuple_of(function(call.positional, call.keywords));
}

void bind_exporter(nb::module_& module) {
  static const std::array<PyType_Slot, 3> slots = {
      {{Py_tp_traverse, reinterpret_cast<void*>(FunctionExporter::traverse)},
       {Py_tp_clear, reinterpret_cast<void*>(FunctionExporter::clear)},
       {0, nullptr}}};
  nb::class_<FunctionExporter>(module, "FunctionExporter", nb::type_slots(slots.data()),
                               "What `exporter` gives: each call adds a signature to its file.")
      .def("__call__", &FunctionExporter::add, "args"_a, "kwargs"_a)
      .def("close", &FunctionExporter::close, "Writes the file.")
      .def(
          "__enter__", [](FunctionExporter& self) { return &self; }, nb::rv_policy::none)
      .def("__exit__", [](FunctionExporter& self, const nb::args& error) {
        error.empty() || error[0].is_none() ? self.close() : self.discard();
      });
  module.def(
      "exporter",
      [](nb::handle file, const nb::callable& function, bool shapeless,
         const std::optional<std::string>& metadata) {
        return std::make_unique<FunctionExporter>(file, function, shapeless, metadata);
      },
      "file"_a, "fun"_a, nb::kw_only(), "shapeless"_a = false, "metadata"_a = nb::none(),
      nb::sig("def exporter(file: str | os.PathLike[str], fun: collections.abc.Callable[..., "
              "typing.Any], *, shapeless: bool = False, metadata: str | None = None) -> "
              "FunctionExporter"),
      "A context that exports `fun` once for each set of arrays that it is called with.\n\n"
      "The signatures share one file, and one copy of each array that they close over. The file "
      "is written when the block ends, unless it ends with an exception.");
}

}  // namespace

void bind_export(nb::module_& module) {
  bind_exporter(module);
  nb::class_<ImportedFunction>(module, "ImportedFunction", nb::is_weak_referenceable(),
                               "What `import_function` gives.")
      .def("__call__", call_imported,
           nb::sig("def __call__(self, /, *args: typing.Any, **kwargs: typing.Any) -> "
                   "tuple[array, ...]"),
           "Runs the signature that these arrays match.");
  module.def(
      "export_function", export_once, "file_or_callback"_a, "fun"_a, "args"_a,
      "shapeless"_a = false, "metadata"_a = nb::none(), "kwargs"_a,
      nb::sig("def export_function(file_or_callback: str | os.PathLike[str], fun: "
              "collections.abc.Callable[..., typing.Any], *args: typing.Any, shapeless: bool = "
              "False, metadata: str | None = None, **kwargs: typing.Any) -> None"),
      "Saves `fun`, traced for the shapes and dtypes of these arrays, for `import_function`.\n\n"
      "Arrays that it closes over are stored as constants. State that it changes must come in as "
      "arguments and go out as results; modules and optimizers are left as they were. A callback "
      "and `shapeless=True` are refused.");
  module.def("import_function", import_from, "file"_a, "return_metadata"_a = false,
             nb::sig("def import_function(file: str | os.PathLike[str], return_metadata: bool = "
                     "False) -> typing.Any"),
             "The compiled function that a file holds, which gives a tuple of arrays.\n\n"
             "Its metadata comes second in a pair if asked for. A file that is damaged, or newer "
             "than this release, raises RuntimeError.");
}

}  // namespace plait::python
