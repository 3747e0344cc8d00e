// The shapes in which data sets come, brought to those that the encoders read. See docs/tokenize.md.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "io/json.hpp"

namespace weft {

// Immutable, so threads may share one.
class RecordShape {
 public:
  // From weft's name to the data's.
  using Columns = std::map<std::string, std::string>;

  // A pair may also be in the other order. Refuses one that holds no name of weft's.
  explicit RecordShape(Columns columns = {});

  enum class Kind : uint8_t { unknown, text, conversation };
  Kind kind_of(const Json& record) const;

  // The record with "text", or with the keys that ChatEncoder reads. Keys that were used up are gone, and
  // others stay. Each refuses a record of another kind.
  Json as_text(const Json& record, std::vector<std::string>& remarks) const;
  Json as_conversation(const Json& record, std::vector<std::string>& remarks) const;

  // Whether as_text may need that key's value.
  bool text_needs(const std::string& key) const;
  const Columns& columns() const { return columns_; }

 private:
  Json renamed(Json record, std::vector<std::string>& remarks) const;
  Kind kind_of_renamed(const Json& record) const;
  [[noreturn]] void refuse_kind(const Json& record, Kind wanted) const;

  Columns columns_;
  Kind named_kind_ = Kind::unknown;  // What the columns ask for.
};

// In lower case and without the spaces around it, as names are compared.
std::string folded(std::string_view name);

}  // namespace weft
