// Loading a file, and calling its signatures as compiled functions.
#include "graph/node.h"
#include "graph/random_state.h"
#include "io/damage.h"
#include "io/function/container.h"
#include "io/function/description.h"
#include "io/function/signature.h"
#include "plait/compile.h"
#include "plait/eval.h"
#include "plait/export.h"

namespace plait {
namespace {

constexpr const char* import_op = "import_function";

Arrays run(const io::Signature& signature, const Arrays& constants, Arrays inputs) {
  const auto parameter_count = static_cast<std::ptrdiff_t>(inputs.size());
  for (const std::size_t place : signature.constants) inputs.push_back(constants[place]);
  if (!signature.uses_random_key) return io::restore(signature.graph, inputs);
  Arrays outputs;
  advance_global_key([&](const Array& key) {
    inputs.insert(inputs.begin() + parameter_count, key);
    outputs = io::restore(signature.graph, inputs);
    return outputs.back();
  });
  outputs.pop_back();
  return outputs;
}

io::Description checked_description(const io::FunctionFile& file) {
  std::string place;
  try {
    io::Description description = io::read_description(file.description);
    for (std::size_t index = 0; index < description.signatures.size(); ++index) {
      place = text("signature ", index, ": ");
      io::validate(description.signatures[index], file.constants);
    }
    return description;
  } catch (const std::invalid_argument& error) {
    io::damaged(place, error.what());
  }
}

}  // namespace

struct ImportedFunction::State {
  io::Description description;
  Arrays constants;
  std::vector<CompiledFunction> compiled;  // One for each signature.
};

ImportedFunction import_function(const std::filesystem::path& path) {
  const auto state = std::make_shared<ImportedFunction::State>();
  io::naming_file(import_op, path, [&] {
    const io::SharedBytes bytes = io::copy_container(io::InputFile(path));
    const io::FunctionFile file = io::read_container(bytes);
    state->description = checked_description(file);
    state->constants = file.constants;
  });
  eval(state->constants);  // Threads may share only arrays that are evaluated.
  for (const io::Signature& signature : state->description.signatures) {
    state->compiled.push_back(
        compile(std::bind_front(run, std::cref(signature), std::cref(state->constants)),
                {.name = path.filename()}));
  }
  return ImportedFunction(state);
}

Arrays ImportedFunction::operator()(const Arrays& arguments, const Keywords& keywords) const {
  const io::Arguments given(arguments, keywords);
  const std::vector<io::Signature>& signatures = state_->description.signatures;
  for (std::size_t index = 0; index < signatures.size(); ++index) {
    if (given.match(signatures[index])) return state_->compiled[index](given.arrays);
  }
  std::string offered;
  for (const io::Signature& signature : signatures) {
    offered += "\n  " + io::parameter_list(signature.parameters(), signature.keywords);
  }
  fail(import_op, "the function was not exported for ",
       io::parameter_list(types_of(given.arrays), given.keywords),
       ". Shapes and dtypes are fixed at export, and the file has", offered.empty() ? " none" : ":",
       offered);
}

const std::string& ImportedFunction::metadata() const { return state_->description.metadata; }

}  // namespace plait
