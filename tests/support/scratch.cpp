#include "support/scratch.hpp"

#include <gtest/gtest.h>

#include <cstdlib>
#include <fstream>

#include "base/error.hpp"

namespace weft::test {

Scratch::Scratch() {
  std::string pattern = std::filesystem::temp_directory_path() / "weft-test-XXXXXX";
  if (mkdtemp(pattern.data()) == nullptr) fail("cannot create {}", pattern);
  path_ = pattern;
}

Scratch::~Scratch() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::filesystem::path Scratch::write(const std::filesystem::path& name, std::string_view bytes) const {
  std::filesystem::path file = path_ / name;
  std::filesystem::create_directories(file.parent_path());
  std::ofstream(file, std::ios::binary) << bytes;
  return file;
}

void expect_refusal(const std::function<void()>& action, std::string_view expected) {
  try {
    action();
    ADD_FAILURE() << "nothing was refused; expected: " << expected;
  } catch (const InputError& error) {
    EXPECT_NE(std::string_view(error.what()).find(expected), std::string_view::npos)
        << "message: " << error.what() << "\nexpected: " << expected;
  }
}

}  // namespace weft::test
