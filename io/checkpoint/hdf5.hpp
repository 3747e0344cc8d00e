// The little of HDF5 that checkpoints use, with every result checked. Private to io.
#pragma once

#include <hdf5.h>

#include <cstdint>
#include <filesystem>
#include <mutex>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

namespace weft::io::hdf5 {

// Holds the reason alone. The caller adds the file, and decides whether it is damage or a failed write.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Saves run on a thread of their own, and not every build of HDF5 is thread-safe.
std::unique_lock<std::mutex> lock_library();

[[noreturn]] void throw_last_error();

template <class Result>
Result check(Result result) {
  if (result < 0) throw_last_error();
  return result;
}

// Owns an identifier of any kind.
class Object {
 public:
  Object() = default;
  explicit Object(hid_t id) : id_(check(id)) {}
  ~Object() {
    if (id_ >= 0) H5Idec_ref(id_);
  }
  Object(Object&& other) noexcept : id_(std::exchange(other.id_, H5I_INVALID_HID)) {}
  Object& operator=(Object&& other) noexcept {
    std::swap(id_, other.id_);
    return *this;
  }

  operator hid_t() const { return id_; }
  // For what has been written to: closing can be the first call to meet a full disk.
  void close() { check(H5Idec_ref(std::exchange(id_, H5I_INVALID_HID))); }

 private:
  hid_t id_ = H5I_INVALID_HID;
};

Object create_file(const std::filesystem::path& path);
Object open_file(const std::filesystem::path& path);
Object create_group(hid_t parent, const std::string& name);
// A scalar if `shape` is empty.
Object create_space(const std::vector<int64_t>& shape);
Object dataset_properties();
// A contiguous dataset, filled from `data`.
Object write_dataset(hid_t parent, const std::string& name, hid_t type, const std::vector<int64_t>& shape,
                     const void* data);

void write_attribute(hid_t object, const char* name, int64_t value);
int64_t read_attribute(hid_t object, const char* name);
std::vector<std::string> list_group(hid_t group);

}  // namespace weft::io::hdf5
