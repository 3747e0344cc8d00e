#include "target.hpp"

#include "io/files.hpp"

namespace weft::fuzz {

void write_bytes(const std::filesystem::path& path, std::string_view bytes) {
  io::OutputFile(path, io::OutputFile::Mode::replace).write(bytes);
}

Input input_in(const std::filesystem::path& folder) {
  Input input;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    if (entry.is_regular_file()) input[entry.path().filename()] = io::read_file(entry);
  }
  return input;
}

std::string packed(const std::vector<int64_t>& values, int width) {
  std::string bytes;
  for (const int64_t value : values) bytes.append(reinterpret_cast<const char*>(&value), width);
  return bytes;
}

}  // namespace weft::fuzz
