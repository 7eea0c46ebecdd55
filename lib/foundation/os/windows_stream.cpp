// For Windows, with MinGW's or Microsoft's library.
#include <algorithm>
#include <array>
#include <string>

#include "os/process.hpp"
#include "os/stream.hpp"
#include "os/windows.hpp"

namespace drywood::os {
namespace {

constexpr std::size_t most_console_units = 4096;

bool is_console(HANDLE stream) noexcept {
  DWORD mode = 0;
  return GetFileType(stream) == FILE_TYPE_CHAR && GetConsoleMode(stream, &mode);
}

/// A console's bytes are in its own code page, which outlives this process and so is left alone.
std::error_code read_console(HANDLE console, std::span<char>& room) noexcept {
  constexpr wchar_t ctrl_d = 4;
  constexpr wchar_t ctrl_z = 26;
  std::array<wchar_t, most_console_units + 1> units{};
  // A unit takes up to three bytes, and one more may be needed to finish a surrogate pair.
  const auto wanted = static_cast<DWORD>(std::min(room.size() / 3 - 1, most_console_units));
  CONSOLE_READCONSOLE_CONTROL control{sizeof control, 0, 1U << ctrl_d, 0};
  DWORD count = 0;
  // Ctrl-C ends a read with nothing.
  while (count == 0) {
    if (!ReadConsoleW(console, units.data(), wanted, &count, &control)) return error_if(true);
  }
  if (DWORD more = 0; IS_HIGH_SURROGATE(units[count - 1]) &&
                      ReadConsoleW(console, &units[count], 1, &more, nullptr)) {
    count += more;
  }
  if (units[count - 1] == ctrl_d) --count;
  if (units[0] == ctrl_z) count = 0;
  const int size =
      WideCharToMultiByte(CP_UTF8, 0, units.data(), static_cast<int>(count), room.data(),
                          static_cast<int>(room.size()), nullptr, nullptr);
  room = room.first(static_cast<std::size_t>(size));
  return {};
}

/// Writes as many whole characters as fit at once, and sets `taken` to their bytes.
bool write_console(HANDLE console, std::string_view bytes, DWORD& taken) noexcept {
  std::size_t size = std::min(bytes.size(), most_console_units);
  for (int back = 0; back < 3 && size < bytes.size() && (bytes[size] & 0xC0) == 0x80; ++back)
    --size;
  std::array<wchar_t, most_console_units> units{};
  const int count = MultiByteToWideChar(CP_UTF8, 0, bytes.data(), static_cast<int>(size),
                                        units.data(), static_cast<int>(units.size()));
  taken = static_cast<DWORD>(size);
  DWORD written = 0;
  return WriteConsoleW(console, units.data(), static_cast<DWORD>(count), &written, nullptr) != 0;
}

/// Whether somebody has begun to type. The line is edited and shown only while it is being read.
bool has_keystroke(HANDLE console) noexcept {
  INPUT_RECORD event;
  for (DWORD count = 0; PeekConsoleInputW(console, &event, 1, &count) && count != 0;) {
    const KEY_EVENT_RECORD& key = event.Event.KeyEvent;
    if (event.EventType == KEY_EVENT && key.bKeyDown && key.uChar.UnicodeChar != 0) return true;
    ReadConsoleInputW(console, &event, 1, &count);
  }
  return false;
}

}  // namespace

// Windows has no signals for failed writes, and gives no file a closed stream's place.
void prepare_standard_streams() noexcept {
  const HANDLE console = GetStdHandle(STD_ERROR_HANDLE);
  if (DWORD mode = 0; GetConsoleMode(console, &mode)) {
    SetConsoleMode(console, mode | ENABLE_VIRTUAL_TERMINAL_PROCESSING);
  }
}

Stream::Stream(Standard which) noexcept {
  constexpr std::array names{STD_INPUT_HANDLE, STD_OUTPUT_HANDLE, STD_ERROR_HANDLE};
  handle_ = reinterpret_cast<std::intptr_t>(GetStdHandle(names[static_cast<std::size_t>(which)]));
}

Stream::~Stream() {
  if (owned_) CloseHandle(native(handle_));
}

std::error_code Stream::open_to_read(const Path& path) noexcept {
  const HANDLE file =
      CreateFileW(path.c_str(), GENERIC_READ, share_all, nullptr, OPEN_EXISTING, 0, nullptr);
  handle_ = reinterpret_cast<std::intptr_t>(file);
  owned_ = file != INVALID_HANDLE_VALUE;
  return error_if(!owned_);
}

std::error_code Stream::create_temporary(const Path& folder, Path& name) {
  for (int attempt = 0;; ++attempt) {
    name = folder / ("drywood-" + std::to_string(process_id()) + '-' + std::to_string(attempt));
    const HANDLE file = CreateFileW(name.c_str(), GENERIC_WRITE, FILE_SHARE_READ, nullptr,
                                    CREATE_NEW, FILE_FLAG_DELETE_ON_CLOSE, nullptr);
    handle_ = reinterpret_cast<std::intptr_t>(file);
    owned_ = file != INVALID_HANDLE_VALUE;
    if (owned_ || GetLastError() != ERROR_FILE_EXISTS) return error_if(!owned_);
  }
}

bool Stream::is_terminal() const noexcept { return is_console(native(handle_)); }

// Opening a pipe or a device by its name would disturb it.
bool Stream::is_named(const Path& path) const noexcept {
  if (GetFileType(native(handle_)) != FILE_TYPE_DISK) return false;
  Stream named;
  return !named.open_to_read(path) && same_file(native(handle_), native(named.handle_));
}

std::error_code Stream::read(std::span<char>& room) const noexcept {
  if (is_terminal()) return read_console(native(handle_), room);
  const auto wanted = static_cast<DWORD>(std::min<std::size_t>(room.size(), 1 << 30));
  DWORD count = 0;
  // An empty write to a pipe arrives as an empty read, after which the pipe can still be peeked at.
  while (ReadFile(native(handle_), room.data(), wanted, &count, nullptr)) {
    if (count == 0 && PeekNamedPipe(native(handle_), nullptr, 0, nullptr, nullptr, nullptr))
      continue;
    room = room.first(count);
    return {};
  }
  room = {};
  return error_if(GetLastError() != ERROR_BROKEN_PIPE && GetLastError() != ERROR_HANDLE_EOF);
}

std::error_code Stream::write(std::string_view bytes) const noexcept {
  const bool console = is_terminal();
  for (DWORD taken = 0; !bytes.empty(); bytes.remove_prefix(taken)) {
    const auto size = static_cast<DWORD>(std::min<std::size_t>(bytes.size(), 1 << 20));
    if (console ? !write_console(native(handle_), bytes, taken)
                : !WriteFile(native(handle_), bytes.data(), size, &taken, nullptr)) {
      return error_if(true);
    }
  }
  return {};
}

bool Stream::ready() const noexcept {
  if (is_terminal()) return has_keystroke(native(handle_));
  // Peeking fails for a file, and for a pipe that has ended.
  DWORD waiting = 0;
  return !PeekNamedPipe(native(handle_), nullptr, 0, nullptr, &waiting, nullptr) || waiting != 0;
}

bool Stream::has_unread_bytes() const noexcept {
  if (GetFileType(native(handle_)) == FILE_TYPE_DISK) {
    LARGE_INTEGER size{};
    LARGE_INTEGER position{};
    return GetFileSizeEx(native(handle_), &size) &&
           SetFilePointerEx(native(handle_), position, &position, FILE_CURRENT) &&
           position.QuadPart < size.QuadPart;
  }
  DWORD waiting = 0;
  return PeekNamedPipe(native(handle_), nullptr, 0, nullptr, &waiting, nullptr) && waiting != 0;
}

// Windows cannot wait for a pipe without reading it, so this looks again after a moment.
bool Stream::wait(const Stream* input, const Wakeup& wakeup, int milliseconds) noexcept {
  if (input != nullptr && input->ready()) return true;
  const int longest = input != nullptr ? 10 : INT32_MAX;
  bool rung = false;
  wakeup.socket().wait(Socket::Await::input,
                       milliseconds < 0 ? longest : std::min(milliseconds, longest), rung);
  return false;
}

}  // namespace drywood::os
