#include "core/allocator.hpp"

#include <gtest/gtest.h>

#include <cstring>
#include <random>
#include <vector>

#include "core/out_of_memory.hpp"

namespace weft {
namespace {

class FixedSource : public MemorySource {
 public:
  explicit FixedSource(bool contiguous) : contiguous_(contiguous) {}
  std::span<std::byte> grow(int64_t bytes) override {
    if (used_ + bytes > std::ssize(memory_)) return {};
    used_ += bytes;
    return std::span(memory_).subspan(used_ - bytes, bytes);
  }
  bool contiguous() const override { return contiguous_; }

 private:
  std::vector<std::byte> memory_ = std::vector<std::byte>(1 << 22);
  int64_t used_ = 0;
  bool contiguous_;
};

TEST(Allocator, live_blocks_never_overlap) {
  for (const bool contiguous : {false, true}) {
    Allocator allocator(std::make_unique<FixedSource>(contiguous));
    std::mt19937 random(1);
    std::vector<std::pair<std::shared_ptr<void>, size_t>> blocks(32);
    for (int i = 0; i < 2000; ++i) {
      const auto slot = static_cast<int>(random() % blocks.size());
      auto& [block, size] = blocks[slot];
      ASSERT_EQ(std::string(static_cast<char*>(block.get()), static_cast<char*>(block.get()) + size),
                std::string(size, static_cast<char>(slot)));
      size = random() % 5000;
      block = allocator.allocate(static_cast<int64_t>(size), Purpose::activations);
      std::memset(block.get(), slot, size);
    }
    blocks.clear();
    EXPECT_EQ(allocator.used_bytes(Purpose::activations), 0);
  }
}

TEST(Allocator, freed_neighbours_serve_a_larger_request_only_in_contiguous_memory) {
  for (const bool contiguous : {false, true}) {
    Allocator allocator(std::make_unique<FixedSource>(contiguous));
    {
      const auto first = allocator.allocate(1024, Purpose::weights);
      const auto second = allocator.allocate(1024, Purpose::weights);
    }
    const auto large = allocator.allocate(3072, Purpose::weights);
    EXPECT_EQ(allocator.held_bytes(), contiguous ? 3072 : 5120);
  }
}

TEST(Allocator, running_out_tells_who_wanted_how_much) {
  Allocator allocator(std::make_unique<FixedSource>(true));
  const auto weights = allocator.allocate(1 << 20, Purpose::weights);
  try {
    allocator.allocate(1 << 22, Purpose::activations);
    FAIL();
  } catch (const OutOfMemory& error) {
    EXPECT_EQ(error.wanted_bytes, (std::array<int64_t, kPurposes>{1 << 20, 0, 0, 1 << 22, 0}));
  }
}

}  // namespace
}  // namespace weft
