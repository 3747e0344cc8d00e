// The part of Jinja that chat templates use, set up as `transformers` sets it up. docs/reference/models.md
// lists it.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.hpp"
#include "text/jinja/parser.hpp"

namespace weft::text::jinja {

// The template called `raise_exception` with this message.
class Rejection : public InputError {
 public:
  using InputError::InputError;
};

// Bytes of the rendered text.
struct Span {
  size_t begin = 0;
  size_t end = 0;
  size_t size() const { return end - begin; }
};

// Text that goes through a macro's result or a variable first has no place, so it is in no span.
struct Rendering {
  std::string text;
  std::map<int64_t, Span> labelled;  // By Dict::label: the most that one pass of a loop wrote for that item.
  std::vector<Span> generated;       // The {% generation %} blocks, in the order in which they end.
};

// Immutable, so threads may share one. Refusals, other than a Rejection, open with the line.
class Template {
 public:
  static constexpr size_t kMaxBytes = 1 << 20;

  explicit Template(std::string_view source);
  Rendering render(const Dict& variables) const;

 private:
  Block statements_;
};

}  // namespace weft::text::jinja
