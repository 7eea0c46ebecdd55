// Usage: through_pipe PROGRAM ARGUMENT...
// Runs a program with a Windows pipe as its input, and copies this program's input into that. Wine
// hands Linux's pipes on as they are, and they lack operations that Windows' own have.
#include <fcntl.h>
#include <io.h>
#include <process.h>

#include <array>

int main(int /*argc*/, char** argv) {
  std::array<char, 4096> buffer{};
  std::array<int, 2> ends{};
  const int input = _dup(0);
  _setmode(input, _O_BINARY);
  if (_pipe(ends.data(), buffer.size(), _O_BINARY | _O_NOINHERIT) != 0) return 1;
  if (_dup2(ends[0], 0) != 0) return 1;
  const auto child = _spawnv(_P_NOWAIT, argv[1], argv + 1);
  for (int count = 0; (count = _read(input, buffer.data(), buffer.size())) > 0;) {
    _write(ends[1], buffer.data(), static_cast<unsigned>(count));
  }
  _close(ends[1]);
  int status = 1;
  _cwait(&status, child, 0);
  return status;
}
