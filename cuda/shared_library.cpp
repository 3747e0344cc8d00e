#include "cuda/shared_library.hpp"

#include <dlfcn.h>

#include "base/error.hpp"

namespace weft::cuda {

SharedLibrary::SharedLibrary(std::string soname)
    : soname_(std::move(soname)), handle_(dlopen(soname_.c_str(), RTLD_NOW)) {
  if (handle_ == nullptr)
    refuse("{} is needed, but: {}. Add its folder to LD_LIBRARY_PATH", soname_, dlerror());
}

void* SharedLibrary::address_of(const char* name) const {
  void* address = dlsym(handle_, name);
  if (address == nullptr) refuse("{} lacks {}; a newer release of it is needed", soname_, name);
  return address;
}

}  // namespace weft::cuda
