// The host that is in place.
#include "core/host.h"

#include <iostream>

namespace plait {
namespace {

Host*& current_host() {
  static Host* const plain = new Host;  // A thread may still evaluate while the process exits.
  static Host* current = plain;
  return current;
}

thread_local Host* host_of_thread = nullptr;

}  // namespace

void Host::warn(const std::string& message) { std::cerr << "plait: " << message << '\n'; }

Host& host() { return host_of_thread != nullptr ? *host_of_thread : *current_host(); }

void set_host(Host& replacement) { current_host() = &replacement; }

void set_host_of_thread(Host& replacement) { host_of_thread = &replacement; }

std::string at_line(SourceLine line) { return line == 0 ? "" : " at " + host().describe(line); }

}  // namespace plait
