#include "io/records/byte_source.hpp"

#include <archive.h>
#include <fcntl.h>
#include <unistd.h>
#define ZLIB_CONST
#include <zlib.h>
#include <zstd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <exception>
#include <new>
#include <utility>

#include "base/activity.hpp"
#include "base/error.hpp"
#include "io/files.hpp"
#include "io/wide_text.hpp"

namespace weft::io {
namespace {

constexpr int64_t kSourceBlockBytes = 128 << 10;

class FileSource final : public ByteSource {
 public:
  FileSource(const fs::path& path, int64_t begin, ByteMeter meter)
      : file_(path), offset_(begin), meter_(std::move(meter)) {}

 private:
  std::string_view produce() override {
    block_.resize(std::clamp<int64_t>(file_.size() - offset_, 0, kSourceBlockBytes));
    file_.read(offset_, block_.data(), std::ssize(block_));
    offset_ += std::ssize(block_);
    if (meter_) meter_(std::ssize(block_));
    return block_;
  }

  InputFile file_;
  int64_t offset_;
  ByteMeter meter_;
  std::string block_;
};

class PipeSource final : public ByteSource {
 public:
  explicit PipeSource(const RawFile& file)
      : name_(file.name()),
        pipe_(file.path == "-" ? Descriptor(dup(STDIN_FILENO)) : Descriptor(file.path, O_RDONLY)) {
    if (pipe_.get() < 0) refuse("cannot read {}: {}", name_, std::strerror(errno));
  }

 private:
  std::string_view produce() override {
    while (!ended_) {
      const ssize_t count = read(pipe_.get(), block_.data(), block_.size());
      if (count > 0) return {block_.data(), static_cast<size_t>(count)};
      if (count < 0 && errno != EINTR) refuse("cannot read {}: {}", name_, std::strerror(errno));
      ended_ = count == 0;
    }
    return {};
  }

  std::string name_;
  Descriptor pipe_;
  bool ended_ = false;
  std::string block_ = std::string(kSourceBlockBytes, '\0');
};

[[noreturn]] void refuse_packed(const std::string& name, std::string_view reason) {
  refuse("{} cannot be unpacked ({}); download or copy it again", name, reason);
}

// gzip and zstd do not go through libarchive, which skips gzip's checksum and refuses zstd's long windows.
class Unpacker : public ByteSource {
 public:
  Unpacker(ByteSourcePointer packed, std::string name) : packed_(std::move(packed)), name_(std::move(name)) {}

 protected:
  struct Step {
    size_t bytes = 0;
    bool ends_member = false;
  };

  [[noreturn]] void refuse_damage(std::string_view reason) const { refuse_packed(name_, reason); }
  bool between_members() const { return between_members_; }

 private:
  // Takes from the front of `input`, and fills the front of `output`.
  virtual Step step(std::string_view& input, std::string& output) = 0;

  std::string_view produce() final {
    while (true) {
      if (input_.empty()) input_ = packed_->next();
      const bool at_end = input_.empty();
      if (at_end && between_members_) return {};
      const Step done = step(input_, block_);
      between_members_ = done.ends_member;
      note_progress();
      if (done.bytes > 0) return {block_.data(), done.bytes};
      if (at_end && !between_members_) refuse_damage("it is truncated");
    }
  }

  ByteSourcePointer packed_;
  std::string name_;
  std::string_view input_;
  bool between_members_ = false;
  std::string block_ = std::string(kSourceBlockBytes, '\0');
};

class GzipSource final : public Unpacker {
 public:
  GzipSource(ByteSourcePointer packed, std::string name) : Unpacker(std::move(packed), std::move(name)) {
    constexpr int kGzipHeader = 16;
    if (inflateInit2(&stream_, MAX_WBITS + kGzipHeader) != Z_OK) throw std::bad_alloc();
  }
  ~GzipSource() override { inflateEnd(&stream_); }

 private:
  Step step(std::string_view& input, std::string& output) override {
    if (between_members()) {
      // Zeros may pad a member to a whole block.
      input.remove_prefix(std::min(input.size(), input.find_first_not_of('\0')));
      if (input.empty()) return {.ends_member = true};
      inflateReset(&stream_);
    }
    stream_.next_in = reinterpret_cast<const Bytef*>(input.data());
    stream_.avail_in = static_cast<uInt>(input.size());
    stream_.next_out = reinterpret_cast<Bytef*>(output.data());
    stream_.avail_out = static_cast<uInt>(output.size());
    const int status = inflate(&stream_, Z_NO_FLUSH);
    if (status != Z_OK && status != Z_STREAM_END && status != Z_BUF_ERROR) {
      refuse_damage(stream_.msg != nullptr ? stream_.msg : zError(status));
    }
    input.remove_prefix(input.size() - stream_.avail_in);
    return {output.size() - stream_.avail_out, status == Z_STREAM_END};
  }

  z_stream stream_{};
};

class ZstdSource final : public Unpacker {
 public:
  ZstdSource(ByteSourcePointer packed, std::string name) : Unpacker(std::move(packed), std::move(name)) {
    if (!stream_) throw std::bad_alloc();
    // Large public dumps are made with `zstd --long=31`, which the library's default refuses.
    ZSTD_DCtx_setParameter(stream_.get(), ZSTD_d_windowLogMax, 31);
  }

 private:
  Step step(std::string_view& input, std::string& output) override {
    ZSTD_inBuffer in{input.data(), input.size(), 0};
    ZSTD_outBuffer out{output.data(), output.size(), 0};
    const size_t left = ZSTD_decompressStream(stream_.get(), &out, &in);
    if (ZSTD_isError(left) != 0) refuse_damage(ZSTD_getErrorName(left));
    input.remove_prefix(in.pos);
    return {out.pos, left == 0};
  }

  std::unique_ptr<ZSTD_DCtx, size_t (*)(ZSTD_DCtx*)> stream_{ZSTD_createDCtx(), ZSTD_freeDCtx};
};

// Undoes xz and bzip2, and passes other bytes through.
class ArchiveSource final : public ByteSource {
 public:
  ArchiveSource(ByteSourcePointer packed, std::string name)
      : packed_(std::move(packed)), name_(std::move(name)) {
    if (!reader_) throw std::bad_alloc();
    archive_read_support_filter_xz(reader_.get());
    archive_read_support_filter_bzip2(reader_.get());
    archive_read_support_format_raw(reader_.get());
    archive_read_support_format_empty(reader_.get());
    check(archive_read_open(reader_.get(), this, nullptr, feed, nullptr));
    archive_entry* entry = nullptr;
    ended_ = check(archive_read_next_header(reader_.get(), &entry)) == ARCHIVE_EOF;
  }

 private:
  static la_ssize_t feed(archive* /*reader*/, void* self, const void** bytes) noexcept {
    auto& source = *static_cast<ArchiveSource*>(self);
    try {
      const std::string_view block = source.packed_->next();
      *bytes = block.data();
      source.fed_bytes_ += std::ssize(block);
      return std::ssize(block);
    } catch (...) {
      source.feed_error_ = std::current_exception();  // It must not unwind through C.
      return -1;
    }
  }

  int check(int status) const {
    if (feed_error_) std::rethrow_exception(feed_error_);
    const char* reason = archive_error_string(reader_.get());
    if (status < ARCHIVE_OK) refuse_packed(name_, reason != nullptr ? reason : "it is truncated or damaged");
    return status;
  }

  std::string_view produce() override {
    const void* bytes = nullptr;
    size_t size = 0;
    la_int64_t offset = 0;
    ended_ = ended_ || check(archive_read_data_block(reader_.get(), &bytes, &size, &offset)) == ARCHIVE_EOF;
    note_progress();
    if (!ended_) return {static_cast<const char*>(bytes), size};
    // The library takes a damaged member for the end of the file.
    if (archive_filter_bytes(reader_.get(), -1) < fed_bytes_)
      refuse_packed(name_, "other bytes follow its end");
    return {};
  }

  ByteSourcePointer packed_;
  std::string name_;
  int64_t fed_bytes_ = 0;
  std::exception_ptr feed_error_;
  bool ended_ = false;
  std::unique_ptr<archive, int (*)(archive*)> reader_{archive_read_new(), archive_read_free};
};

class DecodedSource final : public ByteSource {
 public:
  DecodedSource(ByteSourcePointer source, const char* encoding, std::string name)
      : source_(std::move(source)), decoder_(encoding, std::move(name)) {}

 private:
  std::string_view produce() override {
    while (true) {
      const std::string_view block = source_->next();
      text_ = decoder_.decode(block, block.empty());
      if (block.empty() || !text_.empty()) return text_;
    }
  }

  ByteSourcePointer source_;
  WideTextDecoder decoder_;
  std::string text_;
};

}  // namespace

std::string_view ByteSource::next() {
  if (held_.empty()) return produce();
  given_ = std::exchange(held_, {});
  return given_;
}

std::string_view ByteSource::peek(size_t bytes) {
  while (held_.size() < bytes) {
    const std::string_view block = produce();
    if (block.empty()) break;
    held_ += block;
  }
  return held_;
}

ByteSourcePointer open_bytes(const RawFile& file, int64_t begin, ByteMeter meter) {
  if (file.is_pipe()) return std::make_unique<PipeSource>(file);
  return std::make_unique<FileSource>(file.path, begin, std::move(meter));
}

ByteSourcePointer unpack(ByteSourcePointer source, const std::string& name) {
  const std::string_view head = source->peek(4);
  if (head.starts_with("\x1f\x8b")) return std::make_unique<GzipSource>(std::move(source), name);
  // pzstd begins with a frame that readers skip.
  const bool skippable = head.size() >= 4 && (head[0] & 0xf0) == 0x50 && head.substr(1, 3) == "\x2a\x4d\x18";
  if (skippable || head.starts_with("\x28\xb5\x2f\xfd")) {
    return std::make_unique<ZstdSource>(std::move(source), name);
  }
  return std::make_unique<ArchiveSource>(std::move(source), name);
}

ByteSourcePointer as_utf8(ByteSourcePointer source, const std::string& name) {
  const std::string_view head = source->peek(4);
  if (const char* encoding = wide_encoding(head)) {
    return std::make_unique<DecodedSource>(std::move(source), encoding, name);
  }
  if (head.starts_with(kUtf8Mark)) source->skip(kUtf8Mark.size());
  return source;
}

}  // namespace weft::io
