// A call in flight must be waited for.
#include <gtest/gtest.h>

#include "core/group.hpp"

namespace weft {
namespace {

struct CountedCall final : Handle::Pending {
  explicit CountedCall(int& count) : waits(count) {}
  void wait() override { ++waits; }
  int& waits;
};

TEST(Handle, waits_once_and_only_when_asked) {
  int waits = 0;
  Handle handle(std::make_unique<CountedCall>(waits), {});
  Handle moved = std::move(handle);
  EXPECT_EQ(waits, 0);
  moved.wait();
  moved.wait();
  EXPECT_EQ(waits, 1);
}

TEST(Handle, dropping_one_without_a_wait_ends_the_program) {
  int waits = 0;
  EXPECT_DEATH({ const Handle dropped(std::make_unique<CountedCall>(waits), {}); }, "internal error");
}

}  // namespace
}  // namespace weft
