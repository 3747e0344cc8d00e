// A library that is loaded on first use. cuBLASLt and NCCL are hundreds of megabytes, which a run on the CPU
// should neither pay for nor need to have installed.
#pragma once

#include <string>

namespace weft::cuda {

class SharedLibrary {
 public:
  // Refuses if the loader cannot find it. It stays loaded until the process ends.
  explicit SharedLibrary(std::string soname);

  template <class Function>
  Function* find(const char* name) const {
    return reinterpret_cast<Function*>(address_of(name));
  }

 private:
  void* address_of(const char* name) const;

  std::string soname_;
  void* handle_;
};

}  // namespace weft::cuda

// A member named and typed like the library's function, in a struct whose first member is `library`.
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define WEFT_IMPORT(function) decltype(::function)* function = library.find<decltype(::function)>(#function)
