// Saving a function to a file, and running it in another program. docs/reference/formats.md has the
// format.
//
// A function is traced for fixed shapes and dtypes. The arrays that it closes over are stored with
// it. If it draws from the global random key, the imported function draws from the importer's.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <string>

#include "plait/array.h"

#pragma GCC visibility push(default)
namespace plait {

using Keywords = std::map<std::string, Array>;
using KeywordFunction = std::function<Arrays(const Arrays&, const Keywords&)>;

/// Collects signatures for one file. Arrays that several of them close over are stored once.
class Exporter {
 public:
  /// `metadata` is any UTF-8 text, which the importer gets back.
  explicit Exporter(std::filesystem::path path, std::string metadata = {});
  Exporter(const Exporter&) = delete;
  Exporter& operator=(const Exporter&) = delete;
  ~Exporter();

  /// Traces the function for arrays of these types, whose values are not used. A function that
  /// reads the value of one throws TraceError. If it throws, the exporter is as it was.
  void add(const KeywordFunction& function, const Arrays& arguments, const Keywords& keywords);
  void add(const Function& function, const Arrays& arguments);

  /// Writes a new file and renames it to the path. Nothing is written until then.
  void close();

 private:
  struct [[gnu::visibility("hidden")]] State;
  std::unique_ptr<State> state_;
};

/// Writes a file with one signature.
void export_function(const std::filesystem::path& path, const Function& function,
                     const Arrays& arguments);
void export_function(const std::filesystem::path& path, const KeywordFunction& function,
                     const Arrays& arguments, const Keywords& keywords);

/// A compiled function that came from a file. Copies share one cache of plans.
class ImportedFunction {
 public:
  /// Runs the signature that has these types and keywords, on the default device. If there is
  /// none, std::invalid_argument lists those that there are.
  Arrays operator()(const Arrays& arguments, const Keywords& keywords = {}) const;

  const std::string& metadata() const;

 private:
  friend ImportedFunction import_function(const std::filesystem::path& path);

  struct [[gnu::visibility("hidden")]] State;
  explicit ImportedFunction(std::shared_ptr<const State> state) : state_(std::move(state)) {}

  std::shared_ptr<const State> state_;
};

/// Checks the whole file, and throws std::runtime_error with the reason if it is damaged or newer
/// than this release. The file is copied, as by `load_safetensors`, so the function never depends
/// on it.
ImportedFunction import_function(const std::filesystem::path& path);

}  // namespace plait
#pragma GCC visibility pop
