#include "health/sensors.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <string_view>

#include "base/file.hpp"

namespace drywood::health {
namespace {

namespace fs = std::filesystem;

// Of the firmware's flags. Those from bit 16 on tell of the past.
constexpr long under_voltage_flag = 1;
constexpr long slowed_flags = 2 | 4 | 8;  // Frequency capped, throttled, soft temperature limit.
// Beyond these, in thousandths of a degree, the sensor is broken.
constexpr long coldest = -60'000;
constexpr long hottest = 150'000;

/// The text of a file that holds one word, without the space around it; or else nothing.
class Word {
 public:
  explicit Word(const fs::path& path) noexcept : text_(os::read_short_file(path, room_)) {}
  Word(const Word&) = delete;
  Word& operator=(const Word&) = delete;

  std::string_view text() const noexcept { return text_; }

  std::optional<long> number(int base) const noexcept {
    std::string_view digits = text();
    if (base == 16 && digits.starts_with("0x")) digits.remove_prefix(2);
    long value = 0;
    const char* end = digits.data() + digits.size();
    const auto [stop, error] = std::from_chars(digits.data(), end, value, base);
    return error == std::errc() && stop == end ? std::optional(value) : std::nullopt;
  }

 private:
  std::array<char, 64> room_{};
  std::string_view text_;
};

std::vector<fs::path> children(const fs::path& folder, std::string_view start) {
  std::vector<fs::path> found = entries_of(folder);
  std::erase_if(found,
                [&](const fs::path& path) { return !utf8_of(path.filename()).starts_with(start); });
  return found;
}

bool measures_cpu(const fs::path& zone) {
  const Word type(zone / "type");
  return std::ranges::any_of(std::array{"cpu", "CPU", "soc", "pkg"}, [&](const char* part) {
    return type.text().find(part) != std::string_view::npos;
  });
}

void note(std::optional<bool>& flag, bool raised) noexcept {
  flag = flag.value_or(false) || raised;
}

}  // namespace

Sensors::Sensors(const fs::path& root) {
  if (root.empty()) return;
  const fs::path top = fs::absolute(root);
  // Resting would not cool a disk or a radio, so other zones count only if none is the CPU's.
  const std::vector<fs::path> zones = children(top / "class/thermal", "thermal_zone");
  const bool labelled = std::ranges::any_of(zones, measures_cpu);
  for (const fs::path& zone : zones) {
    if (!labelled || measures_cpu(zone)) zones_.push_back(zone / "temp");
  }
  // The bus is "soc" up to the Pi 4, and has an address after that.
  for (const fs::path& bus : children(top / "devices/platform", "soc")) {
    fs::path flags = bus / (utf8_of(bus.filename()) + ":firmware") / "get_throttled";
    if (os::FileStatus status; !os::entry_status(flags, status)) {
      firmware_flags_.push_back(std::move(flags));
    }
  }
  for (const fs::path& monitor : children(top / "class/hwmon", "hwmon")) {
    if (Word(monitor / "name").text() == "rpi_volt") {
      voltage_alarms_.push_back(monitor / "in0_lcrit_alarm");
    }
  }
}

SensorReading Sensors::read() const noexcept {
  SensorReading reading;
  for (const fs::path& zone : zones_) {
    const std::optional<long> value = Word(zone).number(10);
    if (!value || *value < coldest || *value > hottest) continue;
    const double degrees = static_cast<double>(*value) / 1000;
    reading.temperature = std::max(reading.temperature.value_or(degrees), degrees);
  }
  for (const fs::path& file : firmware_flags_) {
    const std::optional<long> flags = Word(file).number(16);
    if (!flags || *flags < 0) continue;
    note(reading.under_voltage, (*flags & under_voltage_flag) != 0);
    note(reading.throttled, (*flags & slowed_flags) != 0);
  }
  for (const fs::path& file : voltage_alarms_) {
    const long alarm = Word(file).number(10).value_or(-1);
    if (alarm == 0 || alarm == 1) note(reading.under_voltage, alarm == 1);
  }
  return reading;
}

}  // namespace drywood::health
