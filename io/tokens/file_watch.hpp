// Noticing that a token file changes under a run. A mapping shows whatever is written to its file, and
// raises SIGBUS where the file has become shorter.
#pragma once

#include <memory>
#include <string>

#include "io/files.hpp"

namespace weft::io {

// Watches the token files that are opened while it lives, and makes one that raises SIGBUS read as zeros.
// Whatever has been read may be used only once `find_change` has found nothing. One at a time in a process,
// since signal handlers are.
class TokenFileWatch {
 public:
  TokenFileWatch();
  ~TokenFileWatch();

  // "a.bin was truncated", or nothing. It looks at the files that were read since the last call, and in turn
  // at so many `others`. A finding stays.
  std::string find_change(size_t others = 0);

  struct Record;
  struct State;

 private:
  std::unique_ptr<State> state_;
};

// A mapped token file. Under a watch, all who open one path share a mapping, which saves address space.
class WatchedFile {
 public:
  explicit WatchedFile(const fs::path& path);

  const MappedFile& mapping() const { return *mapping_; }
  // Call it before each read, from any thread.
  void note_read() const;

 private:
  std::shared_ptr<const MappedFile> mapping_;
  std::shared_ptr<TokenFileWatch::Record> record_;  // Null without a watch.
};

// Looks at all watched files. If one has changed, a read that failed is for the watch to report, on all ranks
// together.
bool token_files_have_changed();

}  // namespace weft::io
