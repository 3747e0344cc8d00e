#include "base/strings.hpp"

#include <fmt/core.h>
#include <fnmatch.h>

#include <array>
#include <cctype>
#include <cmath>
#include <numeric>

namespace weft::inline base {
namespace {

constexpr size_t kHelpColumns = 100;
constexpr size_t kMostEdits = 3;

// Case, and the choice between - and _, count for nothing.
std::string spelling_key(std::string_view word) {
  std::string text(word.substr(0, 200));
  for (char& letter : text)
    letter = letter == '-' ? '_' : static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return text;
}

// Swapping two neighbours is one edit.
size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<size_t> older(b.size() + 1), old(b.size() + 1), row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (size_t i = 1; i <= a.size(); ++i) {
    older.swap(old);
    old.swap(row);
    row[0] = i;
    for (size_t j = 1; j <= b.size(); ++j) {
      row[j] = std::min({old[j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1), old[j] + 1, row[j - 1] + 1});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
        row[j] = std::min(row[j], older[j - 2] + 1);
    }
  }
  return row.back();
}

}  // namespace

std::string_view trimmed(std::string_view text, std::string_view blanks) {
  text.remove_prefix(std::min(text.find_first_not_of(blanks), text.size()));
  return text.substr(0, text.find_last_not_of(blanks) + 1);
}

std::string_view take_line(std::string_view& rest) {
  const std::string_view line = rest.substr(0, rest.find('\n'));
  rest.remove_prefix(std::min(line.size() + 1, rest.size()));
  return trimmed(line);
}

std::string replace_all(std::string_view text, std::string_view part, std::string_view with) {
  std::string result;
  for (size_t at = text.find(part); at != std::string_view::npos; at = text.find(part)) {
    result.append(text.substr(0, at)).append(with);
    text.remove_prefix(at + part.size());
  }
  return result.append(text);
}

std::string folded(std::string_view name) {
  std::string result(trimmed(name, " "));
  for (char& letter : result) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  return result;
}

std::string format_bytes(int64_t bytes) {
  if (bytes < 1024) return fmt::format("{} byte{}", bytes, bytes == 1 ? "" : "s");
  constexpr std::array<const char*, 4> units{"KiB", "MiB", "GiB", "TiB"};
  double value = static_cast<double>(bytes) / 1024;
  size_t unit = 0;
  for (; value >= 1024 && unit + 1 < units.size(); ++unit) value /= 1024;
  return fmt::format("{:.1f} {}", value, units.at(unit));
}

std::string format_count(int64_t count) {
  std::string digits = std::to_string(count);
  for (auto at = std::ssize(digits) - 3; at > (count < 0 ? 1 : 0); at -= 3) digits.insert(at, ",");
  return digits;
}

std::string count_of(int64_t count, std::string_view singular, std::string_view plural) {
  if (count != 1 && !plural.empty()) return fmt::format("{} {}", format_count(count), plural);
  return fmt::format("{} {}{}", format_count(count), singular, count == 1 ? "" : "s");
}

std::string format_duration(double seconds) {
  const int64_t whole = std::llround(seconds);
  if (whole < 60) return fmt::format("{}s", whole);
  if (whole < 3600) return fmt::format("{}m{:02}s", whole / 60, whole % 60);
  if (whole < 86400) return fmt::format("{}h{:02}m", whole / 3600, whole / 60 % 60);
  return fmt::format("{}d{:02}h", whole / 86400, whole / 3600 % 24);
}

std::string list_choices(const std::vector<std::string>& choices) {
  std::string text;
  for (size_t i = 0; i < choices.size(); ++i) {
    if (i > 0) text += i + 1 == choices.size() ? " or " : ", ";
    text += choices[i];
  }
  return text;
}

std::string list_divisors(int64_t number) {
  std::vector<std::string> divisors;
  for (int64_t divisor = 1; divisor <= number; ++divisor) {
    if (number % divisor == 0) divisors.push_back(std::to_string(divisor));
  }
  return list_choices(divisors);
}

std::string nearest(std::string_view word, const std::vector<std::string>& candidates) {
  const std::string typed = spelling_key(word);
  // A section's name does not make the key in it any closer.
  const size_t letters = typed.size() - (typed.rfind('.') + 1);
  size_t limit = letters < 3 ? 1 : std::min(kMostEdits, (letters + 4) / 5) + 1;
  std::string best;
  for (const std::string& candidate : candidates) {
    if (const size_t edits = edit_distance(typed, spelling_key(candidate)); edits < limit) {
      limit = edits;
      best = candidate;
    }
  }
  return best;
}

std::string did_you_mean(std::string_view word, const std::vector<std::string>& candidates,
                         std::string_view otherwise) {
  const std::string best = nearest(word, candidates);
  return best.empty() ? std::string(otherwise) : fmt::format("; did you mean {}?", best);
}

std::string help_lines(std::string_view head, size_t indent, std::string_view text) {
  std::string lines, line(head), words(text);
  std::erase(words, '`');
  const auto end_line = [&] {
    lines += line + '\n';
    line.clear();
  };
  if (!line.empty() && line.size() >= indent) end_line();
  for (size_t begin = 0, end = 0; begin < words.size(); begin = end + 1) {
    end = std::min(words.find(' ', begin), words.size());
    if (line.size() > indent && line.size() + 1 + end - begin > kHelpColumns) end_line();
    line.resize(line.size() > indent ? line.size() + 1 : indent, ' ');
    line.append(words, begin, end - begin);
  }
  if (!line.empty()) end_line();
  return lines;
}

std::string format_columns(std::vector<std::vector<std::string>> rows, bool markdown) {
  std::vector<size_t> widths(rows.front().size());
  for (const auto& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  if (markdown) {
    std::vector<std::string>& rule = *rows.emplace(rows.begin() + 1);
    for (const size_t width : widths) rule.emplace_back(width, '-');
  }
  std::string text;
  for (const auto& row : rows) {
    for (size_t i = 0; i < row.size(); ++i)
      text += fmt::format(fmt::runtime(markdown ? "| {:<{}} " : "  {:>{}}"), row[i], widths[i]);
    text += markdown ? "|\n" : "\n";
  }
  return text;
}

bool matches_glob(const std::string& name, const std::string& glob) {
  return fnmatch(glob.c_str(), name.c_str(), 0) == 0;
}

}  // namespace weft::inline base
