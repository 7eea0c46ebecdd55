// The linker's --wrap sends the archive's calls of each NAME to __wrap_NAME.
#include "host/faults.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/types.h>

#include <atomic>
#include <cerrno>
#include <cstddef>

#include "support/allocator.hpp"

namespace drywood::test {
namespace {

std::atomic<Fault> armed_kind;
std::atomic<long> countdown{-1};
std::atomic<long> mappings;
std::atomic<long> files;

bool strikes(Fault kind) noexcept {
  if (kind != armed_kind || countdown-- != 0) return false;
  errno = kind == Fault::allocation ? ENOMEM : EIO;
  return true;
}

template <class T>
T counted(std::atomic<long>& count, T result, T failure) noexcept {
  if (result != failure) ++count;
  return result;
}

}  // namespace

bool allocation_fails() noexcept { return strikes(Fault::allocation); }

void arm(Fault kind, long skipped) noexcept {
  armed_kind = kind;
  countdown = skipped;
}

bool disarm() noexcept { return countdown.exchange(-1) < 0; }

Holdings holdings() noexcept { return {live_allocations(), mappings, files}; }

}  // namespace drywood::test

using namespace drywood::test;
// NOLINTBEGIN(bugprone-reserved-identifier, bugprone-macro-parentheses)
#define WRAP(Result, name, parameters, body)  \
  extern "C" Result __real_##name parameters; \
  extern "C" Result __wrap_##name parameters { return body; }
#define WRAP_FILE_CALL(Result, name, parameters, ...) \
  WRAP(Result, name, parameters, strikes(Fault::file) ? -1 : __real_##name(__VA_ARGS__))

WRAP(void*, malloc, (size_t size), strikes(Fault::allocation) ? nullptr : __real_malloc(size))
WRAP(void*, mmap, (void* at, size_t size, int access, int flags, int file, off_t offset),
     strikes(file < 0 ? Fault::allocation : Fault::file)
         ? MAP_FAILED
         : counted(mappings, __real_mmap(at, size, access, flags, file, offset), MAP_FAILED))
WRAP(int, munmap, (void* at, size_t size), (--mappings, __real_munmap(at, size)))
WRAP(int, open, (const char* path, int flags, mode_t mode),
     strikes(Fault::file) ? -1 : counted(files, __real_open(path, flags, mode), -1))
WRAP(int, close, (int file), (--files, __real_close(file) != 0 || strikes(Fault::file) ? -1 : 0))
WRAP(DIR*, opendir, (const char* path),
     strikes(Fault::file) ? nullptr : counted<DIR*>(files, __real_opendir(path), nullptr))
WRAP(int, closedir, (DIR * folder), (--files, __real_closedir(folder)))
WRAP(dirent*, readdir, (DIR * folder), strikes(Fault::file) ? nullptr : __real_readdir(folder))
WRAP_FILE_CALL(ssize_t, pread, (int file, void* to, size_t size, off_t at), file, to, size, at)
WRAP_FILE_CALL(ssize_t, pwrite, (int file, void* from, size_t size, off_t at), file, from, size, at)
WRAP_FILE_CALL(int, fstat, (int file, struct stat* status), file, status)
WRAP_FILE_CALL(int, lstat, (const char* path, struct stat* status), path, status)
WRAP_FILE_CALL(int, fallocate, (int file, int mode, off_t at, off_t size), file, mode, at, size)
WRAP_FILE_CALL(int, flock, (int file, int operation), file, operation)
WRAP_FILE_CALL(int, rename, (const char* from, const char* to), from, to)
// Thousands of real ones would take minutes on a disk.
extern "C" int __wrap_fsync(int /*file*/) { return strikes(Fault::file) ? -1 : 0; }
// NOLINTEND(bugprone-reserved-identifier, bugprone-macro-parentheses)
