// A block is the four sizes in bytes (i64) of its ends, tokens, loss and remarks, and then those.
#include "data/tokenize/tokenize_part.hpp"

#include <algorithm>
#include <array>
#include <random>

#include "base/error.hpp"

namespace weft::data {
namespace {

constexpr int64_t kPartHashBytes = 32;
using BlockSizes = std::array<int64_t, 4>;

template <class Values>
std::string_view stored_bytes(const Values& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(values[0])};
}

}  // namespace

fs::path PartNames::path(int64_t part, bool last) const {
  return io::with_suffix(stem_, fmt::format("-{}.{}", part, last ? "last" : "part"));
}

std::optional<fs::path> PartNames::find(int64_t part) const {
  std::error_code ignored;
  for (const bool last : {true, false}) {
    if (fs::exists(path(part, last), ignored)) return path(part, last);
  }
  return std::nullopt;
}

PartWriter::PartWriter(PartNames names, int64_t part)
    : names_(std::move(names)),
      part_(part),
      draft_(io::with_suffix(names_.path(part, false), fmt::format("-{:08x}.draft", std::random_device()()))),
      file_(std::make_unique<io::OutputFile>(draft_, io::OutputFile::Mode::replace)) {}

PartWriter::~PartWriter() {
  std::error_code ignored;
  fs::remove(draft_, ignored);
}

void PartWriter::append(const TokenBlock& block) {
  const std::string_view ends = stored_bytes(block.ends);
  const std::string remarks = block.remarks.entries().empty() ? "" : block.remarks.format();
  const BlockSizes sizes{std::ssize(ends), std::ssize(block.tokens), std::ssize(block.loss),
                         std::ssize(remarks)};
  for (const std::string_view bytes : {stored_bytes(sizes), ends, stored_bytes(block.tokens),
                                       stored_bytes(block.loss), stored_bytes(remarks)}) {
    digest_.add(bytes);
    file_->write(bytes);
  }
}

void PartWriter::commit(bool last) {
  file_->write(digest_.hex());
  file_.reset();
  std::error_code error;
  fs::rename(draft_, names_.path(part_, last), error);
  if (error) fail("cannot rename {}: {}", draft_.string(), error.message());
}

bool read_part(const fs::path& path, const std::function<void(const TokenBlock&)>& visit) {
  const io::InputFile file(path);
  const int64_t end = file.size() - kPartHashBytes;
  int64_t offset = 0;
  Digest digest;
  const auto read = [&](auto& values, int64_t bytes) {
    constexpr auto kWidth = static_cast<int64_t>(sizeof(values[0]));
    if (bytes < 0 || bytes > end - offset || bytes % kWidth != 0) return false;
    values.resize(bytes / kWidth);
    file.read(offset, values.data(), bytes);
    digest.add(stored_bytes(values));
    offset += bytes;
    return true;
  };
  std::vector<int64_t> sizes;
  std::string remarks;
  for (TokenBlock block; offset != end; visit(block)) {
    if (!read(sizes, sizeof(BlockSizes)) || !read(block.ends, sizes[0]) || !read(block.tokens, sizes[1]) ||
        !read(block.loss, sizes[2]) || !read(remarks, sizes[3]) || !std::ranges::is_sorted(block.ends)) {
      return false;
    }
    if (!block.ends.empty() && (block.ends.front() < 0 || block.ends.back() > sizes[1])) return false;
    try {
      block.remarks = remarks.empty() ? io::Remarks() : io::Remarks::parse(remarks);
    } catch (const InputError&) {
      return false;
    }
  }
  return file.read_up_to(end, kPartHashBytes) == digest.hex();
}

void remove_parts(const fs::path& folder, const std::function<bool(const std::string&, bool)>& accept) {
  std::error_code ignored;
  for (const fs::path& path : fs::directory_iterator(folder, ignored)) {
    const std::string name = path.filename().string();
    const bool finished = path.extension() == ".part" || PartNames::is_last(path);
    if (name.find('-') != kPartHashBytes || (!finished && path.extension() != ".draft")) continue;
    if (accept(name.substr(0, kPartHashBytes), finished)) fs::remove(path, ignored);
  }
}

}  // namespace weft::data
