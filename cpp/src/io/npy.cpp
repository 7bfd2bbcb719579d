// Arrays to and from the bytes of NumPy's npy files.
#include <algorithm>

#include "io/damage.h"
#include "io/file.h"
#include "io/npy_header.h"
#include "io/writing.h"
#include "plait/device.h"
#include "plait/ops.h"

namespace plait {
namespace {

/// The elements as the file has them.
ArrayType stored_type(const io::NpyHeader& header) {
  // A file may have any byte for true, where kernels expect exactly 1.
  ArrayType stored{header.shape, header.part == Dtype::Bool ? Dtype::UInt8 : header.part};
  if (header.is_column_major) std::ranges::reverse(stored.shape);
  if (header.is_complex) stored.shape.push_back(2);
  return stored;
}

/// `read` fills memory from the bytes after the header, of which there are `available`.
Array decode(const io::NpyHeader& header, std::size_t available,
             const std::function<void(std::span<std::byte>)>& read) {
  const ArrayType stored = stored_type(header);
  const std::size_t size = io::bytes_needed(stored, "it");
  if (available < size) {
    io::damaged("it is cut short: its array takes ", size, " bytes, and only ", available,
                " follow");
  }

  Array array = Array::filled_by(stored, [&](std::byte* memory) {
    read({memory, size});
    const std::int64_t width = size_of(stored.dtype);
    for (std::byte* part = memory; header.is_big_endian && part < memory + size; part += width) {
      std::reverse(part, part + width);
    }
  });
  const DeviceScope cpu(Device::Cpu);
  array = header.is_complex ? squeeze(view(astype(array, Dtype::Float32), Dtype::Complex64), -1)
                            : astype(array, header.part);
  return header.is_column_major ? transpose(array) : array;
}

}  // namespace

Array read_npy(const ByteSource& source, const std::string& name) {
  return io::naming_file("load", name, [&] {
    const io::NpyHeader header = io::read_npy_header(source, name);
    const std::string_view bytes = source(io::bytes_needed(stored_type(header), "it"));
    return decode(header, bytes.size(), [&](std::span<std::byte> memory) {
      std::ranges::copy(std::as_bytes(std::span(bytes)).first(memory.size()), memory.begin());
    });
  });
}

void write_npy(const ByteSink& sink, const Array& array) {
  const std::string header = io::encode_npy_header(array.type());
  array.data();  // A failure to evaluate comes before any byte is written.
  sink(header);
  io::write_elements(array, sink);
}

Array load_npy(const std::filesystem::path& path) {
  return io::naming_file("load", path, [&] {
    const io::InputFile file(path);
    std::size_t offset = 0;
    std::string taken;
    const auto take = [&](std::size_t count) -> std::string_view {
      taken = file.read(offset, count);
      offset += taken.size();
      return taken;
    };
    const io::NpyHeader header = io::read_npy_header(take, path.native());
    return decode(header, file.size() - offset,
                  [&](std::span<std::byte> memory) { file.read(offset, memory); });
  });
}

void save_npy(const std::filesystem::path& path, const Array& array) {
  io::write_file("save", path, [&](const ByteSink& sink) { write_npy(sink, array); });
}

}  // namespace plait
