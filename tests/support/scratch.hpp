// A folder for one test's files, and a check on error messages.
#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <string_view>

namespace weft::test {

// A fresh temporary folder, removed with its contents at the end of the scope.
class Scratch {
 public:
  Scratch();
  ~Scratch();
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path operator/(const std::filesystem::path& name) const { return path_ / name; }
  // Creates the file and the folders above it.
  std::filesystem::path write(const std::filesystem::path& name, std::string_view bytes) const;

 private:
  std::filesystem::path path_;
};

// Fails the test unless `action` throws an InputError whose message holds `expected`.
void expect_refusal(const std::function<void()>& action, std::string_view expected);

}  // namespace weft::test
