// Models by their names on the Hugging Face Hub, from the cache that `hf download` fills. Nothing is fetched.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string_view>

namespace weft::hf {

// Whether `text` has the form "name" or "owner/name", and is no path from `base` or from the working folder.
bool is_hub_name(std::string_view text, const std::filesystem::path& base = {});

// "PATH does not exist", and what lies beside it with nearly that name, or else `cure`.
[[noreturn]] void refuse_missing(const std::filesystem::path& path, std::string_view cure);

enum class HubPart : uint8_t { config, weights, tokenizer, adapter };

// For a Hub name, the cached folder of its main branch. If that lacks `part`, the refusal has the command
// that downloads it. Any other path, and the tokenizer "bytes", come back as they are.
std::filesystem::path locate(const std::filesystem::path& name, HubPart part);

}  // namespace weft::hf
