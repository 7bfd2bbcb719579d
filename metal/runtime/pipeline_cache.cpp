// A bounded cache of pipelines in front of Metal's compiler.
#include "runtime/pipeline_cache.h"

#include <algorithm>
#include <atomic>
#include <future>
#include <list>
#include <map>
#include <mutex>
#include <stdexcept>
#include <string>
#include <string_view>
#include <thread>
#include <unordered_map>
#include <utility>

#include "core/error.h"
#include "runtime/gpu.h"
#include "runtime/library_source.h"

namespace plait::metal {
namespace {

/// Plans hold their own pipelines, so one that is dropped here stays usable.
constexpr std::size_t most_pipelines = 2048;

std::string key_of(const Shader& shader) {
  std::string key = shader.file + '\0' + shader.name + '\0' + shader.generated;
  for (const std::string& argument : shader.template_arguments) key += '\0' + argument;
  return key;
}

class PipelineCache {
 public:
  Pipeline find(std::string_view key) {
    const std::scoped_lock lock(mutex_);
    const auto place = places_.find(key);
    if (place == places_.end()) return {};
    entries_.splice(entries_.begin(), entries_, place->second);
    return place->second->second;
  }

  void add(std::string key, Pipeline pipeline) {
    const std::scoped_lock lock(mutex_);
    if (places_.contains(key)) return;  // Another thread compiled it too.
    entries_.emplace_front(std::move(key), std::move(pipeline));
    places_[entries_.front().first] = entries_.begin();
    if (entries_.size() > most_pipelines) {
      places_.erase(entries_.back().first);
      entries_.pop_back();
    }
  }

 private:
  using Entries = std::list<std::pair<std::string, Pipeline>>;

  std::mutex mutex_;
  Entries entries_;  // The most recently used is first.
  std::unordered_map<std::string_view, Entries::iterator> places_;
};

PipelineCache& cache() {
  static auto* const instance = new PipelineCache;
  return *instance;
}

Pipeline compile(const Shader& shader) {
  const AutoreleaseScope scope;
  const auto options = NS::TransferPtr(MTL::CompileOptions::alloc()->init());
  options->setLanguageVersion(MTL::LanguageVersion3_1);
  options->setFastMathEnabled(false);  // It would assume that no value is NaN or infinite.
  const LibrarySource source = source_of(shader);

  MTL::Device* const device = gpu().device.get();
  NS::Error* error = nullptr;
  const auto require = [&](const auto& made, const char* step) {
    if (!made)
      fail<std::runtime_error>("metal", "cannot ", step, " ", shader.title(), ": ",
                               describe(error));
  };
  ++gpu().libraries;
  const auto library =
      NS::TransferPtr(device->newLibrary(native_string(source.text), options.get(), &error));
  require(library, "compile");
  const auto function = NS::TransferPtr(library->newFunction(native_string(source.function)));
  require(function, "find");
  auto pipeline = NS::TransferPtr(device->newComputePipelineState(function.get(), &error));
  require(pipeline, "load");
  return pipeline;
}

/// A pipeline that is to be made, and where to put it.
struct CompileJob {
  const Shader* shader;
  Pipeline* pipeline;
};

void compile_in_parallel(const std::vector<CompileJob>& jobs) {
  std::atomic<std::size_t> next = 0;
  const auto work = [&] {
    for (std::size_t index = next++; index < jobs.size(); index = next++) {
      const AutoreleaseScope scope;
      const auto& [shader, pipeline] = jobs[index];
      cache().add(key_of(*shader), *pipeline = compile(*shader));
    }
  };
  const std::size_t threads =
      std::min<std::size_t>(jobs.size(), std::thread::hardware_concurrency());
  std::vector<std::future<void>> others;
  while (others.size() + 1 < threads) others.push_back(std::async(std::launch::async, work));
  work();
  for (std::future<void>& other : others) other.get();
}

}  // namespace

std::vector<Pipeline> pipelines_of(std::span<const Shader> shaders) {
  const AutoreleaseScope scope;
  std::map<std::string, Pipeline> by_key;
  std::vector<const Pipeline*> wanted;
  std::vector<CompileJob> missing;
  for (const Shader& shader : shaders) {
    const auto [entry, is_new] = by_key.try_emplace(key_of(shader));
    wanted.push_back(&entry->second);
    if (!is_new) continue;
    entry->second = cache().find(entry->first);
    if (!entry->second) missing.push_back({&shader, &entry->second});
  }
  compile_in_parallel(missing);

  std::vector<Pipeline> pipelines;
  pipelines.reserve(wanted.size());
  for (const Pipeline* pipeline : wanted) pipelines.push_back(*pipeline);
  return pipelines;
}

}  // namespace plait::metal
