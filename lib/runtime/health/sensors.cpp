#include "health/sensors.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <string_view>

#include "base/file.hpp"

namespace drywood::health {
namespace {

namespace fs = std::filesystem;

// Bits of the Raspberry Pi firmware's flags. Those from bit 16 on report past events, and are
// ignored.
constexpr long under_voltage_flag = 1;
constexpr long slowed_flags = 2 | 4 | 8;  // Frequency capped, throttled, soft temperature limit.
// A reading outside these limits, in thousandths of a degree, comes from a broken sensor.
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

bool measures_cpu(const fs::path& zone) {
  const Word type(zone / "type");
  return std::ranges::any_of(std::array{"cpu", "CPU", "soc", "pkg"}, [&](const char* part) {
    return type.text().find(part) != std::string_view::npos;
  });
}

// The temperatures of a hardware monitor, if its driver is one for CPUs.
std::vector<fs::path> cpu_inputs(const fs::path& monitor) {
  constexpr std::array<std::string_view, 4> drivers{"k10temp", "zenpower", "coretemp",
                                                    "cpu_thermal"};
  if (std::ranges::count(drivers, Word(monitor / "name").text()) == 0) return {};
  std::vector<fs::path> all;
  std::vector<fs::path> whole_chip;
  for (const fs::path& input : entries_of(monitor, "temp")) {
    const std::string name = utf8_of(input.filename());
    if (!name.ends_with("_input")) continue;
    all.push_back(input);
    // Where AMD reports Tdie, skip Tctl, which adds an offset for fan control. On Intel, read only
    // the package: it is as hot as its hottest core, and reading each core would wake it.
    const Word label(monitor / (name.substr(0, name.find('_')) + "_label"));
    if (label.text() == "Tdie" || label.text().starts_with("Package id"))
      whole_chip.push_back(input);
  }
  return whole_chip.empty() ? all : whole_chip;
}

void note(std::optional<bool>& flag, bool raised) noexcept {
  flag = flag.value_or(false) || raised;
}

}  // namespace

Sensors::Sensors(const fs::path& root) {
  if (root.empty()) return;
  const fs::path top = fs::absolute(root);
  for (const fs::path& monitor : entries_of(top / "class/hwmon", "hwmon")) {
    for (fs::path& input : cpu_inputs(monitor)) thermometers_.push_back(std::move(input));
    if (Word(monitor / "name").text() == "rpi_volt") {
      voltage_alarms_.push_back(monitor / "in0_lcrit_alarm");
    }
  }
  // Other zones count only if no sensor is the CPU's: pausing would not cool a disk or a radio, and
  // ACPI's zone is constant on many boards.
  const std::vector<fs::path> zones = entries_of(top / "class/thermal", "thermal_zone");
  const bool has_cpu = !thermometers_.empty() || std::ranges::any_of(zones, measures_cpu);
  for (const fs::path& zone : zones) {
    if (!has_cpu || measures_cpu(zone)) thermometers_.push_back(zone / "temp");
    if (!has_cpu && !Word(zone / "type").text().empty()) misses_cpu_ = true;
  }
  // The bus is "soc" up to the Pi 4, and has an address after that.
  for (const fs::path& bus : entries_of(top / "devices/platform", "soc")) {
    fs::path flags = bus / (utf8_of(bus.filename()) + ":firmware") / "get_throttled";
    if (os::FileStatus status; !os::entry_status(flags, status)) {
      firmware_flags_.push_back(std::move(flags));
    }
  }
}

SensorReading Sensors::read() const noexcept {
  SensorReading reading;
  for (const fs::path& file : thermometers_) {
    const std::optional<long> value = Word(file).number(10);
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
