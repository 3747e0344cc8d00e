// What was in the data and is not trained on, or is doubtful: each kind counted, with its first place.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace weft::io {

// Where a record begins.
struct RecordPlace {
  int64_t file = 0;          // Its index among the inputs.
  int64_t line = 0;          // From 1; in a table, the row. 0 stands for the whole file.
  int64_t counted_from = 0;  // `line` leaves out the line ends before this byte of the file.
  int64_t item = 0;          // Its place in an array, from 1. 0 if there is no array.
};

class Remarks {
 public:
  struct Entry {
    std::string what;  // It follows "12 records: ", and is the same for all of them.
    int64_t count = 1;
    RecordPlace first{};
    std::string detail{};  // About the first alone.
  };

  // Call them in the order of the input.
  void add(Entry entry);
  void add(const Remarks& later, int64_t first_file = 0);

  std::vector<Entry>& entries() { return entries_; }
  const std::vector<Entry>& entries() const { return entries_; }
  // "12 records: WHAT (first at PLACE)", where `noun` is "record".
  std::vector<std::string> lines(std::string_view noun,
                                 const std::function<std::string(const Entry&)>& place) const;

  std::string format() const;
  static Remarks parse(std::string_view text);

 private:
  std::vector<Entry> entries_;
};

}  // namespace weft::io
