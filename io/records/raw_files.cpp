#include "io/records/raw_files.hpp"

#include <sys/stat.h>

#include <cerrno>
#include <cstring>

#include "base/activity.hpp"
#include "base/error.hpp"
#include "base/strings.hpp"

namespace weft::io {
namespace {

std::string lower_extension(const fs::path& path) { return folded(path.extension().native()); }

}  // namespace

bool has_packed_name(const fs::path& path) {
  return is_among(lower_extension(path), {".gz", ".zst", ".zstd", ".xz", ".bz2"});
}

std::optional<RawFormat> raw_format(const fs::path& path) {
  const std::string extension = lower_extension(has_packed_name(path) ? path.stem() : path);
  if (extension == ".txt") return RawFormat::text;
  if (is_among(extension, {".jsonl", ".ndjson", ".jsonlines"})) return RawFormat::json_lines;
  if (extension == ".json") return RawFormat::json;
  if (extension == ".parquet") return RawFormat::parquet;
  if (extension == ".arrow" || extension == ".feather") return RawFormat::arrow;
  if (extension == ".csv") return RawFormat::csv;
  if (extension == ".tsv") return RawFormat::tsv;
  return std::nullopt;
}

RawFile examine_file(const fs::path& path) {
  if (path == "-") return {.path = path};
  struct stat status{};
  if (stat(path.c_str(), &status) != 0) {
    if (errno == ENOENT) refuse("{} does not exist", path.string());
    refuse("cannot read {}: {}", path.string(), std::strerror(errno));
  }
  note_progress();
  if (S_ISFIFO(status.st_mode)) return {.path = path};
  // The device's number is left out, since nodes give one shared file system different ones.
  return {.path = path,
          .bytes = status.st_size,
          .stamp = fmt::format("{} {} {}.{} {}.{};", status.st_size, status.st_ino, status.st_mtim.tv_sec,
                               status.st_mtim.tv_nsec, status.st_ctim.tv_sec, status.st_ctim.tv_nsec)};
}

}  // namespace weft::io
