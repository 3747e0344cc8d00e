// Which HDF5 library is loaded, and whether it works.
#pragma once

#include <filesystem>
#include <string>

namespace weft::io {

// "1.10.8"
std::string hdf5_version();

// Writes a small file in `folder`, reads it back and removes it. Throws if any of that goes wrong.
void check_hdf5(const std::filesystem::path& folder);

}  // namespace weft::io
