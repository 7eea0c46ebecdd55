// For Windows, with MinGW's or Microsoft's library.
#include <array>
#include <atomic>
#include <csignal>

#include "os/program.hpp"
#include "os/windows.hpp"

#ifdef __MINGW32__
extern "C" {
int _dowildcard = 0;  // Some builds of MinGW would replace a prompt of "*" with file names.
}
#endif

namespace drywood::os {
namespace {

std::atomic<bool> catching{false};
std::atomic<Interrupts> caught_kinds{Interrupts::ctrl_c};
std::atomic<int> noted_signal{0};

/// Runs on a thread of its own.
BOOL WINAPI note_event(DWORD event) {
  if (!catching || (event != CTRL_C_EVENT && caught_kinds != Interrupts::all)) return FALSE;
  noted_signal = event == CTRL_C_EVENT ? SIGINT : SIGTERM;
  // After other events the process ends when this returns, or else after a few seconds.
  if (event != CTRL_C_EVENT && event != CTRL_BREAK_EVENT) Sleep(INFINITE);
  return TRUE;
}

void (*fault_delay)(bool) = nullptr;
LPTOP_LEVEL_EXCEPTION_FILTER usual_filter = nullptr;

LONG WINAPI on_unhandled_exception(EXCEPTION_POINTERS* fault) {
  const DWORD code = fault->ExceptionRecord->ExceptionCode;
  if (code == EXCEPTION_IN_PAGE_ERROR || code == EXCEPTION_ACCESS_VIOLATION) {
    fault_delay(code == EXCEPTION_IN_PAGE_ERROR);
  }
  return usual_filter != nullptr ? usual_filter(fault) : EXCEPTION_CONTINUE_SEARCH;
}

/// Windows counts tenths of a microsecond from 1601.
std::int64_t ticks_since_1970(LARGE_INTEGER time) noexcept {
  return time.QuadPart - 116'444'736'000'000'000;
}

}  // namespace

Path own_program() {
  std::wstring path(32768, L'\0');
  path.resize(GetModuleFileNameW(nullptr, path.data(), static_cast<DWORD>(path.size())));
  return path;
}

std::string host_name() {
  std::array<char, 256> name{};
  auto size = static_cast<DWORD>(name.size());
  GetComputerNameExA(ComputerNameDnsHostname, name.data(), &size);
  return name.data();
}

Path temporary_folder() { return std::filesystem::temp_directory_path(); }

bool allow_open_files(std::size_t /*count*/) noexcept { return true; }

std::error_code identify(const Path& path, FileIdentity& found) noexcept {
  const HANDLE file = CreateFileW(path.c_str(), FILE_READ_ATTRIBUTES, share_all, nullptr,
                                  OPEN_EXISTING, FILE_FLAG_BACKUP_SEMANTICS, nullptr);
  if (file == INVALID_HANDLE_VALUE) return error_if(true);
  BY_HANDLE_FILE_INFORMATION about{};
  FILE_BASIC_INFO times{};
  const std::error_code error =
      error_if(!GetFileInformationByHandle(file, &about) ||
               !GetFileInformationByHandleEx(file, FileBasicInfo, &times, sizeof times));
  CloseHandle(file);
  found = {.device = about.dwVolumeSerialNumber,
           .number = std::uint64_t{about.nFileIndexHigh} << 32 | about.nFileIndexLow,
           .size = std::uint64_t{about.nFileSizeHigh} << 32 | about.nFileSizeLow,
           .written_ns = static_cast<std::uint64_t>(ticks_since_1970(times.LastWriteTime)) * 100,
           .changed = ticks_since_1970(times.ChangeTime) / 10'000'000,
           .accessed = ticks_since_1970(times.LastAccessTime) / 10'000'000};
  return error;
}

std::error_code remove_folder(const Path& folder) noexcept {
  return error_if(!RemoveDirectoryW(folder.c_str()));
}

void catch_interrupts(Interrupts which) noexcept {
  // It is never removed, since that would wait for a call of it that does not return.
  [[maybe_unused]] static const BOOL installed = SetConsoleCtrlHandler(note_event, TRUE);
  caught_kinds = which;
  catching = true;
}

void release_interrupts() noexcept {
  catching = false;
  noted_signal = 0;
}

int caught_interrupt() noexcept { return noted_signal; }

void exit_by_interrupt(int /*signal*/) noexcept { ExitProcess(CONTROL_C_EXIT); }

void delay_memory_faults(void (*delay)(bool)) noexcept {
  fault_delay = delay;
  usual_filter = SetUnhandledExceptionFilter(on_unhandled_exception);
}

}  // namespace drywood::os
