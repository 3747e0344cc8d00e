// A library that is loaded on first use. cuBLASLt and NCCL are hundreds of megabytes, which a run on the CPU
// should neither pay for nor need to have installed.
#pragma once

#include <dlfcn.h>

#include <string>

#include "base/error.hpp"

namespace weft::cuda {

class SharedLibrary {
 public:
  // Refuses if the loader cannot find it. It stays loaded until the process ends.
  explicit SharedLibrary(std::string soname)
      : soname_(std::move(soname)), handle_(dlopen(soname_.c_str(), RTLD_NOW)) {
    if (handle_ == nullptr)
      refuse("{} is needed, but: {}. Add its folder to LD_LIBRARY_PATH", soname_, dlerror());
  }

  template <class Function>
  Function* find(const char* name) const {
    void* address = dlsym(handle_, name);
    if (address == nullptr) refuse("{} lacks {}; a newer release of it is needed", soname_, name);
    return reinterpret_cast<Function*>(address);
  }

 private:
  std::string soname_;
  void* handle_;
};

}  // namespace weft::cuda

// A member named and typed like the library's function, in a struct whose first member is `library`.
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define WEFT_IMPORT(function) decltype(::function)* function = library.find<decltype(::function)>(#function)
