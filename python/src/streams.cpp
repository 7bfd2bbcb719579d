// Devices and streams.
//
// One evaluation runs at a time and ends before it returns, so streams order nothing: a stream
// only stands for its device.
#include "streams.h"

#include <sys/utsname.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <list>

#include "bindings.h"
#include "core/error.h"
#include "plait/cpu.h"
#include "plait/eval.h"
#include "plait/gpu.h"

namespace plait::python {
namespace {

/// The Python class `Device`. The C++ `Device` is Python's `DeviceType`.
struct DeviceObject {
  Device type;
  int index = 0;

  bool operator==(const DeviceObject&) const = default;
};

struct Stream {
  DeviceObject device;
  int index = 0;

  bool operator==(const Stream&) const = default;
};

struct ThreadLocalStream {
  Stream stream;
};

bool exists(const DeviceObject& device) { return device.index == 0 && is_available(device.type); }

std::string describe(const DeviceObject& device) {
  return text("Device(", name_of(device.type), ", ", device.index, ")");
}

/// Throws, with the reason, unless the device exists.
Device checked(const DeviceObject& device) {
  const DeviceScope probe(device.type);
  if (device.index != 0) fail("device", "there is no ", describe(device), ": each type has one");
  return device.type;
}

template <class T>
const T* instance_of(nb::handle object) {
  return nb::isinstance<T>(object) ? nb::inst_ptr<T>(object) : nullptr;
}

std::optional<DeviceObject> as_device(nb::handle object) {
  if (const auto* device = instance_of<DeviceObject>(object)) return *device;
  Device type = Device::Cpu;
  if (nb::try_cast(object, type, false)) return DeviceObject{type};
  return {};
}

std::optional<Stream> as_stream(nb::handle object) {
  if (const auto* stream = instance_of<Stream>(object)) return *stream;
  if (const auto* local = instance_of<ThreadLocalStream>(object)) return local->stream;
  return {};
}

DeviceObject device_of(StreamArgument argument) {
  if (argument.object.is_none()) return {default_device()};
  if (const auto stream = as_stream(argument.object)) return stream->device;
  return *as_device(argument.object);
}

Stream new_stream(StreamArgument device) {
  static std::atomic<int> count = 0;
  return {{checked(device_of(device))}, count++};
}

/// This thread's default stream on a device, which is made when it is first asked for.
std::optional<Stream>& default_stream_on(Device device) {
  thread_local std::array<std::optional<Stream>, 2> streams;
  return streams[static_cast<std::size_t>(device)];
}

Stream default_stream(StreamArgument device) {
  std::optional<Stream>& stream = default_stream_on(checked(device_of(device)));
  if (!stream) stream = new_stream(device);
  return *stream;
}

/// What holds inside `with mx.stream(s):`.
class StreamBlock {
 public:
  StreamBlock(Device device, const std::optional<Stream>& stream)
      : scope_(device),
        device_(device),
        outer_stream_(default_stream_on(device)),
        has_stream_(stream.has_value()) {
    if (has_stream_) default_stream_on(device) = stream;
  }
  ~StreamBlock() {
    if (has_stream_) default_stream_on(device_) = outer_stream_;
  }

 private:
  DeviceScope scope_;
  Device device_;
  std::optional<Stream> outer_stream_;
  bool has_stream_;
};

/// The thread keeps the blocks, so that one context may be entered twice, or by several threads.
thread_local std::list<StreamBlock> open_blocks;

struct StreamContext {
  DeviceObject device;
  std::optional<Stream> stream;

  explicit StreamContext(StreamArgument target)
      : device(device_of(target)), stream(as_stream(target.object)) {}

  void enter() const { open_blocks.emplace_back(checked(device), stream); }
};

using DeviceInfo = nb::typed<nb::dict, nb::str, nb::any>;

DeviceInfo device_info(const DeviceObject& device) {
  nb::dict info;
  if (!exists(device)) return info;
  utsname system{};
  uname(&system);
  info["architecture"] = static_cast<const char*>(system.machine);
  if (device.type == Device::Cpu) {
    info["device_name"] = text(system.machine, " CPU (", instruction_set(), ")");
    return info;
  }
  const GpuInfo gpu = gpu_info();
  info["device_name"] = gpu.name;
  info["max_buffer_length"] = gpu.max_buffer_bytes;
  info["max_recommended_working_set_size"] = gpu.working_set_bytes;
  info["memory_size"] = std::int64_t{sysconf(_SC_PHYS_PAGES)} * sysconf(_SC_PAGESIZE);
  return info;
}

void bind_device_classes(nb::module_& module) {
  nb::enum_<Device>(module, "DeviceType", "The kinds of device.")
      .value("cpu", Device::Cpu)
      .value("gpu", Device::Gpu)
      .export_values();
  nb::class_<DeviceObject>(module, "Device", "A place where operations run. All share one memory.")
      .def(nb::init<Device, int>(), "type"_a, "index"_a = 0)
      .def_ro("type", &DeviceObject::type, "`mx.cpu` or `mx.gpu`.")
      .def("__repr__", describe)
      .def(
          "__eq__",
          [](const DeviceObject& self, nb::handle other) { return self == as_device(other); },
          "other"_a.none())
      .def("__hash__", [](const DeviceObject& self) { return nb::hash(nb::cast(self.type)); })
      .def(
          "__reduce__",
          [](const DeviceObject& self) {
            return nb::make_tuple(nb::type<DeviceObject>(), nb::make_tuple(self.type, self.index));
          },
          nb::sig("def __reduce__(self) -> tuple[typing.Any, ...]"));
}

template <class Class>
void bind_stream_class(nb::module_& module, const char* name, const char* doc) {
  const auto stream_of = [](nb::handle_t<Class> self) { return *as_stream(self); };
  nb::class_<Class>(module, name, doc)
      .def_prop_ro(
          "device", [=](nb::handle_t<Class> self) { return stream_of(self).device; },
          "The device that it stands for.")
      .def("__repr__",
           [=](nb::handle_t<Class> self) {
             const Stream stream = stream_of(self);
             return text(name, "(", describe(stream.device), ", ", stream.index, ")");
           })
      .def(
          "__eq__",
          [=](nb::handle_t<Class> self, nb::handle other) {
            return stream_of(self) == as_stream(other);
          },
          "other"_a.none())
      .def("__hash__", [=](nb::handle_t<Class> self) { return stream_of(self).index; });
}

void bind_device_functions(nb::module_& module) {
  module.def(
      "default_device", [] { return DeviceObject{default_device()}; },
      "The device of the operations that are given no `stream`.");
  module.def(
      "set_default_device",
      [](StreamArgument device) { set_default_device(checked(device_of(device))); }, "device"_a,
      "Chooses the default device: inside `with mx.stream(...)`, until that block ends.");
  module.def(
      "is_available", [](StreamArgument device) { return exists(device_of(device)); }, "device"_a,
      "Whether this machine has the device.");
  module.def(
      "device_count", [](Device type) { return is_available(type) ? 1 : 0; }, "device_type"_a,
      "How many devices of this type can be used: 1 or 0.");
  module.def(
      "device_info", [](StreamArgument device) { return device_info(device_of(device)); },
      "d"_a = nb::none(),
      "The 'device_name' and 'architecture' of a device, and for a GPU, its limits in bytes.\n\n"
      "It is empty for a device that is absent.");
}

void bind_stream_functions(nb::module_& module) {
  module.def("default_stream", default_stream, "device"_a,
             "This thread's default stream on the device.");
  module.def(
      "set_default_stream",
      [](const Stream& stream) { default_stream_on(stream.device.type) = stream; }, "stream"_a,
      "Makes a stream this thread's default on its device. The default device stays as it is.");
  module.def("new_stream", new_stream, "device"_a, "A new name for the device.");
  module.def("new_thread_unsafe_stream", new_stream, "device"_a,
             "The same as `new_stream`: any thread may use any stream.");
  module.def(
      "new_thread_local_stream",
      [](StreamArgument device) { return ThreadLocalStream{new_stream(device)}; }, "device"_a,
      "A new name for the device, which any thread may use.");
  module.def(
      "clear_streams",
      [] {
        for (const Device device : {Device::Cpu, Device::Gpu}) default_stream_on(device).reset();
      },
      "Forgets this thread's default streams.");
  module.def(
      "synchronize",
      [](StreamArgument stream) {
        checked(device_of(stream));
        synchronize();
      },
      "stream"_a = nb::none(),
      "Waits for the work that `async_eval` left unfinished, and raises if the GPU has failed.");
}

void bind_stream_context(nb::module_& module) {
  nb::class_<StreamContext>(module, "StreamContext", "What `mx.stream` returns.")
      .def(nb::init<StreamArgument>(), "s"_a)
      .def("__enter__", &StreamContext::enter)
      .def(
          "__exit__",
          [](const StreamContext&, nb::handle, nb::handle, nb::handle) {
            if (!open_blocks.empty()) open_blocks.pop_back();
          },
          "exc_type"_a = nb::none(), "exc_value"_a = nb::none(), "traceback"_a = nb::none());
  module.def(
      "stream", [](StreamArgument target) { return StreamContext(target); }, "s"_a,
      "A context in which this stream and its device are the calling thread's defaults.");
}

}  // namespace

bool is_stream_argument(nb::handle object) noexcept {
  return as_stream(object).has_value() || as_device(object).has_value();
}

StreamScope::StreamScope(StreamArgument stream) {
  if (!stream.object.is_none()) scope_.emplace(checked(device_of(stream)));
}

StreamScope::~StreamScope() = default;

void bind_streams(nb::module_& module) {
  bind_device_classes(module);
  bind_stream_class<Stream>(module, "Stream", "A name for a device, to pass as `stream=`.");
  bind_stream_class<ThreadLocalStream>(module, "ThreadLocalStream",
                                       "A stream that any thread may use, as all streams are.");
  bind_device_functions(module);
  bind_stream_functions(module);
  bind_stream_context(module);
}

}  // namespace plait::python
