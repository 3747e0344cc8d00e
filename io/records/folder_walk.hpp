// The files that a folder or a glob names.
#pragma once

#include <string>
#include <vector>

#include "io/files.hpp"
#include "io/records/remarks.hpp"

namespace weft::io {

struct Listing {
  std::vector<fs::path> files;
  Remarks passed_over;  // Each entry's detail is its first path.

  void pass_over(const fs::path& path, std::string why) {
    passed_over.add({.what = std::move(why), .detail = path});
  }
  std::vector<std::string> lines() const;
};

// A path that does not exist as typed, and has `*`, `?` or `[`.
bool is_glob(const fs::path& path);

// The files at any depth below a folder or a glob's matches, in the order of their names' bytes. Hidden
// names, broken links and weft's own output are passed over. Empty for any other path.
Listing list_files(const fs::path& path);

}  // namespace weft::io
