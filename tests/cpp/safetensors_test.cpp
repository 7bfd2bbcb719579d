// Safetensors from C++, against bytes written out from the format's description.
#include <doctest/doctest.h>
#include <unistd.h>

#include <filesystem>
#include <string>

#include "io/safetensors.h"
#include "plait/io.h"
#include "plait/memory.h"
#include "plait/ops.h"

namespace plait {
namespace {

using namespace std::string_literals;

std::string file_with(const std::string& header, const std::string& data) {
  return static_cast<char>(header.size()) + std::string(7, '\0') + header + data;
}

TEST_CASE("arrays are encoded in row-major order, after a header padded to 8 bytes") {
  const Array matrix = Array::from<std::int16_t>({1, 2, 3, 4}, {2, 2});
  const std::string header = R"({"w":{"data_offsets":[0,8],"dtype":"I16","shape":[2,2]}})";
  REQUIRE(header.size() % 8 == 0);
  CHECK(encode_safetensors({{{"w", transpose(matrix)}}}) == file_with(header, "\1\0\3\0\2\0\4\0"s));
  CHECK(encode_safetensors({}) == file_with("{}      ", ""));
}

TEST_CASE("arrays and metadata are decoded") {
  const Safetensors content = decode_safetensors(file_with(
      R"({"__metadata__":{"k":"v"},"w":{"dtype":"U16","shape":[2],"data_offsets":[0,4]}})",
      "\1\0\0\1"s));
  CHECK(content.metadata.at("k") == "v");
  CHECK(content.arrays.at("w").to_vector<std::uint16_t>() == std::vector<std::uint16_t>{1, 256});
}

TEST_CASE("a name that is not text is refused") {
  CHECK_THROWS_AS(encode_safetensors({{{"\xff", Array(1)}}}), std::invalid_argument);
}

TEST_CASE("loaded arrays outlive the replacement and the removal of their file") {
  const auto path =
      std::filesystem::temp_directory_path() / ("plait-" + std::to_string(::getpid()) + ".test");
  save_safetensors(path, {{{"w", Array::from({1.0F, 2.0F})}}});
  const Array old = load_safetensors(path).arrays.at("w");
  save_safetensors(path, {{{"w", old * 2}}});
  const Array doubled = load_safetensors(path).arrays.at("w");
  std::filesystem::remove(path);

  CHECK(old.to_vector<float>() == std::vector<float>{1, 2});
  CHECK(doubled.to_vector<float>() == std::vector<float>{2, 4});
  CHECK_THROWS_WITH_AS(load_safetensors(path), doctest::Contains(path.c_str()), std::runtime_error);
}

TEST_CASE("loaded arrays do not depend on their file, whether or not there is room for it") {
  const auto path =
      std::filesystem::temp_directory_path() / ("plait-" + std::to_string(::getpid()) + ".test");
  const std::vector<float> values(5'000'000, 3.0F);
  for (const std::size_t room : {std::size_t{1} << 30, std::size_t{1000}}) {
    save_safetensors(path, {{{"w", Array::from(values, {5'000'000})}}});
    const std::size_t before = get_active_memory();
    const Array loaded = io::read_safetensors(io::InputFile(path), room).arrays.at("w");
    CHECK(get_active_memory() - before <= room);
    std::filesystem::resize_file(path, 0);
    CHECK(loaded.to_vector<float>() == values);
  }
  std::filesystem::remove(path);
}

TEST_CASE("a file that changes after it was opened is refused") {
  const auto path =
      std::filesystem::temp_directory_path() / ("plait-" + std::to_string(::getpid()) + ".test");
  save_safetensors(path, {{{"w", Array::from({1.0F, 2.0F})}}});
  const io::InputFile file(path);
  std::filesystem::resize_file(path, file.size() - 1);
  CHECK_THROWS_WITH(io::read_safetensors(file, 1000), doctest::Contains("changed while"));
  std::filesystem::remove(path);
}

}  // namespace
}  // namespace plait
