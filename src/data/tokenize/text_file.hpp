// Tokenizing a text file of any size, block by block.
#pragma once

#include <string>

#include "io/files.hpp"
#include "io/records/byte_source.hpp"
#include "text/tokenizer/tokenizer.hpp"

namespace weft::data {

// A hash of every byte.
std::string hash_file(const io::InputFile& file);

// A UTF-8 byte-order mark is dropped, and UTF-16 with a mark is encoded as its UTF-8 would be.
void encode_file(const io::RawFile& file, const text::Tokenizer& tokenizer,
                 const text::Tokenizer::IdSink& sink, const io::ByteMeter& meter = {});

}  // namespace weft::data
