// The files that hold text or conversations: telling their formats apart, and noticing changes.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "io/files.hpp"

namespace weft::io {

// The numbers are part of the token cache's keys.
enum class RawFormat : uint8_t { text, json_lines, json, parquet, arrow, csv, tsv };

inline bool is_table(RawFormat format) { return format >= RawFormat::parquet; }

// By the name, perhaps followed by .gz, .zst, .xz or .bz2, in any letter case. Of text, only .txt says so.
std::optional<RawFormat> raw_format(const fs::path& path);
bool has_packed_name(const fs::path& path);

struct RawFile {
  fs::path path;
  int64_t bytes = 0;
  // Changes whenever the file is written or replaced. Empty for a pipe, which can be read only once.
  std::string stamp;

  bool is_pipe() const { return stamp.empty(); }
  RawFormat format() const {
    return raw_format(path).value_or(is_pipe() ? RawFormat::json_lines : RawFormat::text);
  }
  std::string name() const { return path == "-" ? "standard input" : path.string(); }
};

// "-" is standard input. Refuses a file that is missing.
RawFile examine_file(const fs::path& path);

}  // namespace weft::io
