// Arrow's parser is called directly: its streaming reader would read far ahead, and limit a row to a block.
#include "csv_rows.hpp"

#include <arrow/csv/parser.h>

#include <algorithm>
#include <map>
#include <utility>
#include <vector>

#include "cell_json.hpp"

namespace weft::io {
namespace {

constexpr size_t kCsvBlockBytes = 256 << 10;
constexpr int kMostCsvColumns = 4096;

// Whether each line of a TSV cell but the first would be a row by itself. Indented code is not.
bool holds_rows(std::string_view cell, int columns) {
  const int64_t lines = std::ranges::count(cell, '\n');
  return lines > 0 && columns > 1 && std::ranges::count(cell, '\t') == lines * (columns - 1) &&
         cell.find("\n\t") == std::string_view::npos;
}

// Arrow drops a quote that does not enclose its cell without a word, and may take whole rows with it.
// The text of each such row in `rows`, by its number. Empty lines have none.
std::map<int64_t, std::string> rows_with_stray_quotes(std::string_view rows, char separator, int columns,
                                                      int64_t first_number) {
  std::map<int64_t, std::string> found;
  const auto ends_cell = [&](char byte) { return byte == separator || byte == '\r' || byte == '\n'; };
  bool is_stray = false;
  for (size_t at = 0, row = 0; at < rows.size(); ++at) {
    if (rows[at] == '"') {
      const size_t opening = at;
      do at = std::min(rows.find('"', at + 1), rows.size() - 1) + 1;
      while (at < rows.size() && rows[at] == '"');
      is_stray = is_stray || (at < rows.size() && !ends_cell(rows[at])) ||
                 (separator == '\t' && holds_rows(rows.substr(opening, at - opening), columns));
    }
    while (at < rows.size() && !ends_cell(rows[at])) ++at;
    if (at < rows.size() && rows[at] == separator) continue;
    if (is_stray) found[first_number] = rows.substr(row, at - row);
    first_number += at > row ? 1 : 0;
    row = at + 1;
    is_stray = false;
  }
  return found;
}

class CsvRows final : public TableRows {
 public:
  explicit CsvRows(TableRequest request) : request_(std::move(request)) {
    fill(kCsvBlockBytes);
    options_.delimiter = separator_of_header();
    options_.newlines_in_values = true;
    options_.invalid_row_handler = [this](const arrow::csv::InvalidRow& row) {
      const bool is_blank = row.text.find_first_not_of(" \t,;") == std::string_view::npos;
      uneven_[row.number] = is_blank ? 0 : row.actual_columns;
      return arrow::csv::InvalidRowResult::Skip;
    };
    read_header();
  }

  bool next(TableRow& row) override {
    while (true) {
      if (taken_ == cells_.size() && uneven_.empty() && !parse(arrow::csv::kMaxParserNumRows)) return false;
      row = {.number = ++number_};
      if (const auto stray = stray_.extract(number_)) {
        if (uneven_.erase(number_) == 0) ++taken_;
        read_literally(stray.mapped(), row);
        return true;
      }
      if (const auto uneven = uneven_.extract(number_)) {
        if (uneven.mapped() == 0) continue;
        row.fault = "the row has " + std::to_string(uneven.mapped()) + " cells, but the first row names " +
                    std::to_string(keys_.size()) +
                    "; that row must be the header, and a cell that holds the separator needs quotes";
        return true;
      }
      if (print(cells_.at(taken_++), row.json)) return true;
    }
  }

 private:
  using Cells = std::vector<std::string_view>;

  void read_header() {
    for (; keys_.empty() && parse(1); ++number_) {
      const Cells& names = cells_.at(taken_++);
      if (is_blank(names)) continue;
      if (names.size() > 1 && std::ranges::all_of(names.begin() + 1, names.end(),
                                                  [](auto name) { return name.starts_with(' '); })) {
        throw TableError(
            "has a space after each separator, which would become part of the cells; save it without them");
      }
      for (const std::string_view name : names) add_key(name);
    }
  }

  // Where the comma is the decimal sign, spreadsheets save CSV with semicolons.
  char separator_of_header() const {
    std::string_view header = unparsed_;
    header.remove_prefix(std::min(header.size(), header.find_first_not_of("\r\n")));
    header = header.substr(0, header.find_first_of("\r\n"));
    const std::string_view separators = request_.format == TableFormat::tsv ? "\t,;" : ",;\t";
    const size_t found = separators.find_first_of(header);
    return separators[found == std::string_view::npos ? 0 : found];
  }

  void fill(size_t bytes) {
    while (!ended_ && unparsed_.size() < bytes) {
      const std::string_view block = request_.next_block();
      ended_ = block.empty();
      unparsed_ += ended_ ? "\n" : block;  // So whatever is left over in the end lies in an open quote.
    }
  }

  void add_key(std::string_view name) {
    name.remove_prefix(std::min(name.size(), name.find_first_not_of(' ')));
    name = name.substr(0, name.find_last_not_of(' ') + 1);
    std::string key;
    print_text_cell(name.empty() ? "column " + std::to_string(keys_.size() + 1) : std::string(name), key);
    if (key == R"("\udc80")") throw TableError("has a header that is not UTF-8; save it as CSV UTF-8");
    if (std::ranges::count(keys_, key) > 0) throw TableError("has two columns named " + key + "; rename one");
    keys_.push_back(key);
    is_named_.push_back(!name.empty());
  }

  static bool is_blank(const Cells& cells) { return std::ranges::all_of(cells, &std::string_view::empty); }

  // False for a row of empty cells, which is how spreadsheets save an empty line.
  bool print(const Cells& cells, std::string& json) const {
    for (size_t column = 0; column < cells.size(); ++column) {
      if (cells[column].empty() && !is_named_[column]) continue;
      json.append(json.empty() ? "{" : ",").append(keys_[column]).append(":");
      print_text_cell(cells[column], json);
    }
    json += '}';
    return !is_blank(cells);
  }

  // Many a TSV file knows no quoting, and has quotes only as text.
  void read_literally(std::string_view text, TableRow& row) const {
    Cells cells;
    for (size_t begin = 0, end = 0; begin <= text.size(); begin = end + 1) {
      end = std::min(text.size(), text.find('\t', begin));
      cells.push_back(text.substr(begin, end - begin));
    }
    if (options_.delimiter == '\t' && cells.size() == keys_.size() &&
        text.find('\n') == std::string_view::npos) {
      print(cells, row.json);
    } else {
      row.fault =
          "a cell begins with a quote that does not enclose it; put the cell in quotes, and double those "
          "inside";
    }
  }

  // False at the end.
  bool parse(int most_rows) {
    for (size_t wanted = kCsvBlockBytes;; wanted = std::max(wanted, 2 * unparsed_.size())) {
      fill(wanted);
      if (ended_ && unparsed_.find_first_not_of("\r\n") == std::string::npos) return false;
      const auto columns = static_cast<int>(keys_.size());
      parser_ = std::make_unique<arrow::csv::BlockParser>(options_, columns > 0 ? columns : -1, number_ + 1,
                                                          most_rows);
      uint32_t bytes = 0;
      check(parser_->Parse(unparsed_, &bytes));
      if (columns > 0)
        stray_ = rows_with_stray_quotes({unparsed_.data(), bytes}, options_.delimiter, columns, number_ + 1);
      unparsed_.erase(0, bytes);
      if (parser_->total_num_rows() > 0) break;
      if (ended_ || std::ssize(unparsed_) > request_.row_limit_bytes) {
        throw TableError("has a quote in row " + std::to_string(number_ + 1) + " that is not closed" +
                         (ended_ ? "" : ", or the row is larger than the limit for a record"));
      }
    }
    take_cells();
    return true;
  }

  void take_cells() {
    if (parser_->num_cols() > kMostCsvColumns) {
      throw TableError("has more than " + std::to_string(kMostCsvColumns) + " columns, the limit");
    }
    taken_ = 0;
    cells_.assign(parser_->num_rows(), Cells(parser_->num_cols()));
    for (int column = 0; column < parser_->num_cols(); ++column) {
      size_t row = 0;
      check(parser_->VisitColumn(column, [&](const uint8_t* bytes, uint32_t size, auto... /*flags*/) {
        cells_[row++][column] = {reinterpret_cast<const char*>(bytes), size};
        return arrow::Status::OK();
      }));
    }
  }

  static void check(const arrow::Status& status) {
    if (!status.ok()) throw TableError("cannot be read as CSV: " + status.message());
  }

  TableRequest request_;
  arrow::csv::ParseOptions options_;
  std::string unparsed_;
  bool ended_ = false;
  std::unique_ptr<arrow::csv::BlockParser> parser_;
  std::vector<Cells> cells_;  // They point into the parser.
  size_t taken_ = 0;
  std::map<int64_t, int> uneven_;  // The count of cells in each row that has too many or too few; 0 if blank.
  std::map<int64_t, std::string> stray_;  // The text of each row whose quotes make no sense.
  std::vector<std::string> keys_;         // As JSON.
  std::vector<bool> is_named_;
  int64_t number_ = 0;  // Of the last row given.
};

}  // namespace

std::unique_ptr<TableRows> open_csv_rows(const TableRequest& request) {
  return std::make_unique<CsvRows>(request);
}

}  // namespace weft::io
