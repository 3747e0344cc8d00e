#include "io/tokens/formats.hpp"

#include <algorithm>
#include <charconv>

#include "base/activity.hpp"
#include "base/error.hpp"
#include "io/tokens/npy_table.hpp"

namespace weft::io {
namespace {

// Walks the ids in one line. Every sequence rereads its lines, so this builds no JSON value, and passes over
// the other keys without checking them.
class TokensLine {
 public:
  explicit TokensLine(std::string_view line) : rest_(line) {}

  // Calls `take` with each id. False if the line has another form.
  template <class Take>
  bool read(Take take) {
    if (!enter_tokens()) return false;
    if (accept(']')) return true;
    do {
      skip_space();
      int64_t id = 0;
      const auto [end, error] = std::from_chars(rest_.begin(), rest_.end(), id);
      if (error != std::errc() || id == INT64_MIN) return false;
      rest_.remove_prefix(end - rest_.begin());
      take(id);
    } while (accept(','));
    return accept(']');
  }

 private:
  bool enter_tokens() {
    if (rest_.starts_with("\xef\xbb\xbf")) rest_.remove_prefix(3);
    if (!accept('{')) return false;
    for (int64_t depth = 1; depth > 0 && !rest_.empty();) {
      const char letter = rest_.front();
      rest_.remove_prefix(1);
      if (letter == '{' || letter == '[') ++depth;
      if (letter == '}' || letter == ']') --depth;
      if (letter == '"' && rest_of_string() == "tokens" && depth == 1 && accept(':')) return accept('[');
    }
    return false;
  }

  std::string_view rest_of_string() {
    size_t end = 0;
    while (end < rest_.size() && rest_[end] != '"') end += rest_[end] == '\\' ? 2 : 1;
    const std::string_view text = rest_.substr(0, end);
    rest_.remove_prefix(std::min(end + 1, rest_.size()));
    return text;
  }

  void skip_space() {
    while (rest_.starts_with(' ') || rest_.starts_with('\t')) rest_.remove_prefix(1);
  }

  bool accept(char letter) {
    skip_space();
    if (!rest_.starts_with(letter)) return false;
    rest_.remove_prefix(1);
    return true;
  }

  std::string_view rest_;
};

class InternEvoShard final : public TokenShard {
 public:
  InternEvoShard(const fs::path& path, int64_t vocab_size)
      : TokenShard(path.string(), vocab_size, with_suffix(path, ".meta")),
        text_(map(path)),
        table_(map(index_path_).bytes(), index_path_) {
    if (table_.rows() > 0 && table_.columns() < 2)
      refuse("{} must have the shape [documents, 2]", index_path_);
    add_up_table();
    check_end();
  }

  std::string_view format() const override { return "InternEvo"; }
  int64_t token_count() const override { return tokens_; }
  int64_t document_count() const override { return table_.rows(); }

  int64_t document_start(int64_t index) const override {
    WEFT_ASSERT(index >= 0 && index <= document_count());
    if (index == document_count()) return tokens_;
    int64_t start = group_starts_[index / kGroupDocuments];
    for (int64_t before = index - index % kGroupDocuments; before < index; ++before) start += length(before);
    return start;
  }

  void read_tokens(int64_t begin, std::span<int32_t> ids, std::span<uint8_t> marks) const override {
    const int64_t end = begin + std::ssize(ids);
    int64_t document = document_at(begin);
    for (int64_t position = document_start(document); position < end; ++document) {
      const int64_t start = position;
      read_document(document, [&](int64_t id) {
        if (position >= begin && position < end) {
          ids[position - begin] = checked_id(std::abs(id), position);
          marks[position - begin] = (position == start ? kStartsDocument : 0) | (id < 0 ? kNoLoss : 0);
        }
        ++position;
      });
    }
  }

 private:
  static constexpr int64_t kGroupDocuments = 64;

  int64_t offset(int64_t document) const {
    return document == table_.rows() ? text_.size() : table_.at(document, 0);
  }
  int64_t length(int64_t document) const { return table_.at(document, table_.columns() - 1); }
  std::string_view line(int64_t document) const {
    const std::string_view text =
        text_.bytes().substr(offset(document), offset(document + 1) - offset(document));
    return text.substr(0, text.find('\n'));
  }

  void add_up_table() {
    for (int64_t document = 0; document < table_.rows(); ++document) {
      if (document % kGroupDocuments == 0) group_starts_.push_back(tokens_);
      const int64_t first = offset(document), next = offset(document + 1);
      // An id takes at least a digit and a comma.
      if (first < 0 || first >= next || next > text_.size() || length(document) < 0 ||
          length(document) > (next - first) / 2) {
        refuse(
            "{} puts the {} tokens of line {} at bytes {} to {}, but {} has {} bytes; one is truncated or "
            "damaged, or they are not a pair",
            index_path_, length(document), document + 1, first, next, name(), text_.size());
      }
      tokens_ += length(document);
      note_progress();
    }
  }

  void check_end() const {
    int64_t described = 0;
    if (const int64_t last = table_.rows() - 1; last >= 0) {
      read_document(last, [](int64_t /*id*/) {});
      described = offset(last) + std::ssize(line(last));
    }
    if (text_.bytes().find_first_not_of(" \t\r\n", described) != std::string_view::npos) {
      refuse("{} has more lines than the {} that {} describes; they are not a pair", name(), table_.rows(),
             index_path_);
    }
  }

  template <class Take>
  void read_document(int64_t document, Take take) const {
    int64_t count = 0;
    const bool is_well_formed = TokensLine(line(document)).read([&](int64_t id) {
      if (++count <= length(document)) take(id);
    });
    if (!is_well_formed) {
      refuse(
          "{}, line {} (from byte {}, by {}) is truncated or damaged: it must be a JSON object with an "
          "array of integers called \"tokens\"",
          name(), document + 1, offset(document), index_path_);
    }
    if (count != length(document)) {
      refuse("{}, line {} has {} tokens but {} describes {}; they are not a pair", name(), document + 1,
             count, index_path_, length(document));
    }
  }

  MappedFile text_;
  NpyTable table_;
  int64_t tokens_ = 0;
  std::vector<int64_t> group_starts_;  // Of every kGroupDocuments-th document.
};

}  // namespace

std::unique_ptr<TokenShard> open_internevo(const fs::path& path, int64_t vocab_size) {
  return std::make_unique<InternEvoShard>(path, vocab_size);
}

}  // namespace weft::io
