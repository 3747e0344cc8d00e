#include "io/checkpoint/hdf5_check.hpp"

#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <numeric>

#include "base/error.hpp"
#include "io/checkpoint/hdf5.hpp"

namespace weft::io {

std::string hdf5_version() {
  H5dont_atexit();  // It counts only before the library's first use; hdf5.cpp says why it is needed.
  unsigned major = 0, minor = 0, release = 0;
  hdf5::check(H5get_libversion(&major, &minor, &release));
  return fmt::format("{}.{}.{}", major, minor, release);
}

void check_hdf5(const std::filesystem::path& folder) {
  std::string path = folder / "weft-doctor-XXXXXX";
  const int descriptor = mkstemp(path.data());
  if (descriptor < 0) fail("no file can be made in {}: {}", folder.string(), std::strerror(errno));
  close(descriptor);
  const std::unique_ptr<const char, int (*)(const char*)> remover(path.c_str(), unlink);

  std::vector<float> written(1000);
  std::iota(written.begin(), written.end(), 0.5F);
  hdf5::Object file = hdf5::create_file(path);
  hdf5::write_dataset(file, "values", H5T_NATIVE_FLOAT, {std::ssize(written)}, written.data()).close();
  file.close();

  std::vector<float> read(written.size());
  file = hdf5::open_file(path);
  const hdf5::Object dataset(H5Dopen2(file, "values", H5P_DEFAULT));
  hdf5::check(H5Dread(dataset, H5T_NATIVE_FLOAT, H5S_ALL, H5S_ALL, H5P_DEFAULT, read.data()));
  if (read != written) fail("{} did not hold the values that were written", path);
}

}  // namespace weft::io
