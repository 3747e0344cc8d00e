#include "target.hpp"

#include "base/error.hpp"
#include "io/files.hpp"
#include "support/scratch.hpp"

namespace weft::fuzz {

const std::vector<Target>& all_targets() {
  static const std::vector<Target> targets = [] {
    std::vector<Target> all;
    for (const auto group : {settings_targets, tensor_targets, token_file_targets, text_targets}) {
      for (Target& target : group()) all.push_back(std::move(target));
    }
    return all;
  }();
  return targets;
}

std::optional<std::string> refusal_of(const Target& target, const Input& input) {
  const test::Scratch folder;
  for (const auto& [name, bytes] : input) folder.write(name, bytes);
  try {
    target.run(input, folder.path());
  } catch (const InputError& error) {
    return error.what();
  }
  return std::nullopt;
}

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
