// How much memory this process could take before the kernel would end one.
#pragma once

#include <cstdint>
#include <filesystem>

namespace weft::job {

// The machine's memory, or its control groups' limit if that is lower.
int64_t host_memory_bytes();
// The machine's available memory, or what its control groups have left if that is less. Cached files count as
// free. `root` is the folder above proc and sys.
int64_t memory_room_bytes(const std::filesystem::path& root = "/");
int64_t free_swap_bytes();

}  // namespace weft::job
