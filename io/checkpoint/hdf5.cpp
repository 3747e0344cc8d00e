// How weft sets HDF5 up: silent, without file locks, and with checksums on the library's own structures.
#include "io/checkpoint/hdf5.hpp"

#include <cstdlib>

namespace weft::io::hdf5 {
namespace {

void prepare_library() {
  // HDF5 1.10 keeps a dangling identifier after a failed close, and its exit handler crashes on it.
  static const herr_t once = H5dont_atexit();
  static_cast<void>(once);
  H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr);  // A setting of each thread.
}

Object file_access() {
  prepare_library();
  Object access(H5Pcreate(H5P_FILE_ACCESS));
  // Locks fail on many NFS and Lustre mounts, and each file has one writer and then only readers.
#if H5_VERSION_GE(1, 12, 1) || (H5_VERS_MINOR == 10 && H5_VERSION_GE(1, 10, 7))
  check(H5Pset_file_locking(access, false, true));
#else
  setenv("HDF5_USE_FILE_LOCKING", "FALSE", 1);
#endif
  // Data goes to the file inside H5Dwrite, where a failure is reported, and not later from a buffer.
  check(H5Pset_sieve_buf_size(access, 0));
  return access;
}

// Without time stamps, equal content gives equal files.
Object creation_properties(hid_t kind) {
  Object properties(H5Pcreate(kind));
  check(H5Pset_obj_track_times(properties, false));
  return properties;
}

// A failed system call is described at length, with "error message = '...'" in the middle.
std::string shorten(const std::string& description) {
  const std::string marker = "error message = '";
  const size_t found = description.find(marker);
  if (found == std::string::npos) return description;
  const size_t start = found + marker.size();
  return description.substr(start, description.find('\'', start) - start);
}

}  // namespace

std::unique_lock<std::mutex> lock_library() {
  static std::mutex mutex;
  return std::unique_lock(mutex);
}

void throw_last_error() {
  std::string innermost;
  const auto keep_first = [](unsigned depth, const H5E_error2_t* error, void* out) -> herr_t {
    if (depth == 0 && error->desc != nullptr) *static_cast<std::string*>(out) = error->desc;
    return 0;
  };
  H5Ewalk2(H5E_DEFAULT, H5E_WALK_UPWARD, keep_first, &innermost);
  throw Error(innermost.empty() ? "HDF5 gave no reason" : shorten(innermost));
}

Object create_file(const std::filesystem::path& path) {
  const Object access = file_access();
  // 1.8 brought the checksums, and 1.10 virtual datasets.
  check(H5Pset_libver_bounds(access, H5F_LIBVER_V18, H5F_LIBVER_V110));
  return Object(H5Fcreate(path.c_str(), H5F_ACC_TRUNC, creation_properties(H5P_FILE_CREATE), access));
}

Object open_file(const std::filesystem::path& path) {
  const Object access = file_access();
  return Object(H5Fopen(path.c_str(), H5F_ACC_RDONLY, access));
}

Object create_group(hid_t parent, const std::string& name) {
  return Object(
      H5Gcreate2(parent, name.c_str(), H5P_DEFAULT, creation_properties(H5P_GROUP_CREATE), H5P_DEFAULT));
}

Object create_space(const std::vector<int64_t>& shape) {
  const std::vector<hsize_t> extents(shape.begin(), shape.end());
  if (shape.empty()) return Object(H5Screate(H5S_SCALAR));
  return Object(H5Screate_simple(static_cast<int>(extents.size()), extents.data(), nullptr));
}

Object dataset_properties() { return creation_properties(H5P_DATASET_CREATE); }

Object write_dataset(hid_t parent, const std::string& name, hid_t type, const std::vector<int64_t>& shape,
                     const void* data) {
  const Object space = create_space(shape);
  const Object properties = dataset_properties();
  Object dataset(H5Dcreate2(parent, name.c_str(), type, space, H5P_DEFAULT, properties, H5P_DEFAULT));
  check(H5Dwrite(dataset, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, data));
  return dataset;
}

void write_attribute(hid_t object, const char* name, int64_t value) {
  const Object scalar = create_space({});
  Object attribute(H5Acreate2(object, name, H5T_STD_I64LE, scalar, H5P_DEFAULT, H5P_DEFAULT));
  check(H5Awrite(attribute, H5T_NATIVE_INT64, &value));
  attribute.close();
}

int64_t read_attribute(hid_t object, const char* name) {
  const Object attribute(H5Aopen(object, name, H5P_DEFAULT));
  const Object space(H5Aget_space(attribute));
  if (H5Sget_simple_extent_npoints(space) != 1) throw Error(std::string(name) + " is not one number");
  int64_t value = 0;
  check(H5Aread(attribute, H5T_NATIVE_INT64, &value));
  return value;
}

std::vector<std::string> list_group(hid_t group) {
  H5G_info_t info{};
  check(H5Gget_info(group, &info));
  std::vector<std::string> names;
  for (hsize_t link = 0; link < info.nlinks; ++link) {
    const auto get_name = [&](char* out, size_t capacity) {
      return check(
          H5Lget_name_by_idx(group, ".", H5_INDEX_NAME, H5_ITER_INC, link, out, capacity, H5P_DEFAULT));
    };
    std::string& name = names.emplace_back(get_name(nullptr, 0), '\0');
    get_name(name.data(), name.size() + 1);
  }
  return names;
}

}  // namespace weft::io::hdf5
