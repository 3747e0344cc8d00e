// A fuzz target is a parser with some good inputs for it.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace weft::fuzz {

// File name to content. Mutation changes only the contents.
using Input = std::map<std::string, std::string>;

struct Target {
  std::string name;
  // `folder` holds the input's files, and may be written to. Only InputError may be thrown.
  void (*run)(const Input& input, const std::filesystem::path& folder);
  std::vector<Input> seeds;  // None may be refused.
};

std::vector<Target> settings_targets();
std::vector<Target> tensor_targets();
std::vector<Target> token_file_targets();
std::vector<Target> text_targets();
const std::vector<Target>& all_targets();

// Runs the target in a fresh folder, and returns the message of its InputError, if any.
std::optional<std::string> refusal_of(const Target& target, const Input& input);

void write_bytes(const std::filesystem::path& path, std::string_view bytes);
// The files in a folder.
Input input_in(const std::filesystem::path& folder);
// Each value as a little-endian integer of `width` bytes.
std::string packed(const std::vector<int64_t>& values, int width);

}  // namespace weft::fuzz
