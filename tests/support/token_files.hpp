// Writing token files by hand.
#pragma once

#include "io/tokens/megatron_writer.hpp"

namespace weft::test {

// `largest_id` is the one that the writer was given.
inline void write_document(io::MegatronWriter& writer, const std::vector<int32_t>& ids, int32_t largest_id) {
  std::string bytes;
  io::pack_tokens(ids, largest_id, bytes);
  writer.append_packed(bytes);
  writer.end_document();
}

}  // namespace weft::test
