// A stream of bytes as valid UTF-8. A token may end inside a character, which then waits for the next one.
#pragma once

#include <string>
#include <string_view>

namespace weft::tools {

class WholeCharacters {
 public:
  // The characters that `bytes` complete. What cannot become a character gives U+FFFD.
  std::string add(std::string_view bytes);
  // U+FFFD if the stream has ended inside a character.
  std::string finish();

 private:
  std::string waiting_;
};

}  // namespace weft::tools
