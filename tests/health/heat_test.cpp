// Sensors, the controller and the duty cycle.
#include <sys/stat.h>

#include <thread>

#include "health/fixture.hpp"
#include "health/thermostat.hpp"
#include "support/board.hpp"

namespace drywood::test {
namespace {

constexpr const char* pi4_flags = "devices/platform/soc/soc:firmware/get_throttled";

SensorReading read_tree(const TempDir& root) { return health::Sensors(root.path()).read(); }

/// An engine's loop on a simulated clock, against a board whose sensor is noisy and coarse.
class Simulation {
 public:
  Simulation(const HeatModel& heat, Time step, HealthOptions options) : board(heat), step_(step) {
    set_temperature(root_.path(), board.temperature());
    options.sensors = root_.path();
    thermostat.emplace(options);
  }

  struct Span {
    double coolest = 1e9;
    double hottest = 0;
    double load = 0;
  };

  Span run(double seconds, bool has_work = true) {
    Span span;
    const Time start = now_;
    while (now_ < start + 1000 * seconds) {
      if (!written_ || now_ - *written_ >= health::sensor_interval) {
        set_temperature(root_.path(), std::round(2 * board.temperature() + random_.real()) / 2);
        written_ = now_;
      }
      const Time until = thermostat->update(now_).rest_until;  // As asking for statistics does.
      const Time rest = has_work ? until - now_ : 1000;
      const Time length = rest > 1e-6 ? std::min(rest, health::sensor_interval) : step_;
      if (rest <= 1e-6) {
        thermostat->worked(now_, now_ + length);
        span.load += length;
      }
      board.run(length / 1000, rest > 1e-6 ? 0 : 1);
      now_ += length;
      span.coolest = std::min(span.coolest, board.temperature());
      span.hottest = std::max(span.hottest, board.temperature());
    }
    span.load /= now_ - start;
    return span;
  }

  HeatModel board;
  std::optional<health::Thermostat> thermostat;

 private:
  TempDir root_;
  Random random_{1};
  Time step_;
  Time now_ = 0;
  std::optional<Time> written_;
};

TEST_CASE("the temperature is that of the CPU's hottest zone") {
  const TempDir root;
  set_sensor(root / "class/thermal/thermal_zone0/temp", "48312\n");
  set_sensor(root / "class/thermal/thermal_zone1/temp", "\xEF\xBB\xBF 51500\r\n\n");
  set_sensor(root / "class/thermal/thermal_zone2/temp", "70000\n");
  set_sensor(root / "class/thermal/cooling_device0/temp", "99000\n");
  CHECK(read_tree(root).temperature == 70);
  set_sensor(root / "class/thermal/thermal_zone0/type", "cpu-thermal\n");
  set_sensor(root / "class/thermal/thermal_zone1/type", "x86_pkg_temp\n");
  set_sensor(root / "class/thermal/thermal_zone2/type", "iwlwifi_1\n");
  CHECK(read_tree(root).temperature == 51.5);
}

TEST_CASE("a CPU's hardware monitor comes before other zones and monitors") {
  const TempDir root;
  set_sensor(root / "class/thermal/thermal_zone0/type", "acpitz\n");
  set_sensor(root / "class/thermal/thermal_zone0/temp", GENERATE("16800\n", "99000\n"));
  set_sensor(root / "class/hwmon/hwmon0/name", "nvme\n");
  set_sensor(root / "class/hwmon/hwmon0/temp1_input", "98000\n");
  const std::filesystem::path cpu = root / "class/hwmon/hwmon1";
  set_sensor(cpu / "name", GENERATE("k10temp\n", "zenpower\n", "coretemp\n", "cpu_thermal\n"));
  set_sensor(cpu / "temp1_input", "81000\n");
  set_sensor(cpu / "temp1_crit", "100000\n");
  set_sensor(cpu / "temp12_input", "61500\n");
  CHECK(read_tree(root).temperature == 81);
  set_sensor(cpu / "temp1_label", "Tctl\n");
  set_sensor(cpu / "temp12_label", "Tdie\n");
  CHECK(read_tree(root).temperature == 61.5);

  set_sensor(root / "class/hwmon/hwmon2/name", "coretemp\n");
  set_sensor(root / "class/hwmon/hwmon2/temp1_label", "Package id 1\n");
  set_sensor(root / "class/hwmon/hwmon2/temp1_input", "70000\n");
  CHECK(read_tree(root).temperature == 70);
}

TEST_CASE("a temperature limit that has only ACPI's zone to go by is warned of") {
  const TempDir root;
  set_sensor(root / "class/thermal/thermal_zone0/type", "acpitz\n");
  set_temperature(root.path(), 27.8);
  const bool has_cpu = GENERATE(false, true);
  set_sensor(root / "class/hwmon/hwmon0/name", has_cpu ? "k10temp\n" : "nvme\n");
  set_sensor(root / "class/hwmon/hwmon0/temp1_input", "40000\n");
  int warnings = 0;
  const auto log = [&](LogLevel, std::string_view line) {
    warnings += line.find("k10temp") != line.npos ? 1 : 0;
  };
  Engine engine = checked_engine(
      shared_model(), {.log = log, .health = {.max_temperature = 80, .sensors = root.path()}});
  unwrap(engine.submit({.prompt = "Hot?", .options = sampled(3)}).wait().status);
  CHECK(warnings == (has_cpu ? 0 : 1));
}

TEST_CASE("a Raspberry Pi's flags tell of the present") {
  const TempDir root;
  const std::string file =
      GENERATE(as<std::string>(), pi4_flags,
               "devices/platform/soc@107c000000/soc@107c000000:firmware/get_throttled");
  const auto flags = [&](const char* text) {
    set_sensor(root / file, text);
    const SensorReading reading = read_tree(root);
    REQUIRE((reading.under_voltage && reading.throttled));
    return std::pair(reading.under_voltage == true, reading.throttled == true);
  };
  CHECK(flags("50005\n") == std::pair(true, true));
  CHECK(flags("0x80008\n") == std::pair(false, true));
  CHECK(flags("f0000\n") == std::pair(false, false));
  set_sensor(root / "class/hwmon/hwmon0/name", "other\n");
  set_sensor(root / "class/hwmon/hwmon0/in0_lcrit_alarm", "1\n");
  CHECK(flags("0\n") == std::pair(false, false));
  set_sensor(root / "class/hwmon/hwmon0/name", "rpi_volt\n");
  CHECK(flags("0\n") == std::pair(true, false));
}

TEST_CASE("missing and malformed sensors read as unknown") {
  const TempDir root;
  const auto unknown = [&] {
    const SensorReading reading = read_tree(root);
    return !reading.temperature && !reading.under_voltage && !reading.throttled;
  };
  CHECK(unknown());
  const std::filesystem::path zone = root / "class/thermal/thermal_zone0/temp";
  for (const std::string& text :
       {std::string(), std::string("hot\n"), std::string("45.5\n"), std::string("45000 1\n"),
        std::string("-274000\n"), std::string(30, '9'), std::string(5000, '0')}) {
    INFO(text);
    set_sensor(zone, text);
    set_sensor(root / pi4_flags, text);
    CHECK(unknown());
  }
  std::filesystem::remove(zone);
  REQUIRE(mkfifo(zone.c_str(), 0600) == 0);
  CHECK(unknown());
}

TEST_CASE("the controller holds the limit without oscillating, and wastes little of it") {
  const auto [name, board, step] = GENERATE(table<const char*, HeatModel, Time>({
      {"a bare board", {}, 120},
      {"a heat sink", {.sink_rise = 32, .sink_seconds = 150}, 200},
      {"a closed case", {.idle = 60, .sink_rise = 50, .sink_seconds = 90}, 120},
      {"a laptop", {.die_rise = 25, .die_seconds = 1, .sink_rise = 25, .sink_seconds = 20}, 15},
  }));
  INFO(name);
  Simulation simulation(board, step, {.max_temperature = 70});
  CHECK(simulation.run(300).hottest <= 70);
  const Simulation::Span settled = simulation.run(60);
  CHECK(settled.hottest <= 70);
  CHECK(settled.coolest >= 66.5);
  CHECK(settled.hottest - settled.coolest < 1.5);
  simulation.run(30, false);
  CHECK(simulation.run(60).hottest <= 70);
}

TEST_CASE("the controller holds the limit when a light load becomes a full one") {
  Simulation simulation({.idle = 60, .sink_rise = 50, .sink_seconds = 90}, 120,
                        {.max_temperature = 70});
  SECTION("bursts") {
    for (int burst = 0; burst < 40; ++burst) {
      simulation.run(1, true);
      simulation.run(10, false);
    }
  }
  SECTION("the host's duty") {
    simulation.thermostat->set_duty(0.1);
    simulation.run(300);
    simulation.thermostat->set_duty(1);
  }
  SECTION("idleness") { simulation.run(120, false); }
  CHECK(simulation.run(200).hottest <= 70);
}

TEST_CASE("the controller leaves a cool board alone, and a hopeless one still works") {
  Simulation cool({.sink_rise = 10, .sink_seconds = 10}, 100, {.max_temperature = 70});
  CHECK(cool.run(60).load > 0.97);
  Simulation hopeless({.idle = 75}, 100, {.max_temperature = 70});
  CHECK(std::abs(hopeless.run(60).load - 0.05) < 0.005);

  health::DutyController controller(70);
  controller.observe(0, 90);
  controller.observe(5000, std::nullopt);
  CHECK(controller.duty() < 0.1);
  controller.observe(11'000, std::nullopt);
  CHECK(controller.duty() == 1);
}

TEST_CASE("a duty is the share of the time spent on steps, however long they are") {
  Simulation simulation({}, GENERATE(0.3, 7.0, 400.0), {.duty = 0.5});
  CHECK(std::abs(simulation.run(20).load - 0.5) < 0.02);
  simulation.thermostat->set_duty(0.2);
  CHECK(std::abs(simulation.run(20).load - 0.2) < 0.02);
  simulation.thermostat->set_duty(1);
  CHECK(simulation.run(2).load > 0.999);
}

TEST_CASE("a hot engine rests, says so, and gives the same text") {
  const TempDir root;
  set_temperature(root.path(), 68.5);
  set_sensor(root / pi4_flags, "50005\n");
  std::vector<std::string> warnings;
  const auto log = [&](LogLevel level, std::string_view line) {
    if (level == LogLevel::warning) warnings.emplace_back(line);
  };
  Engine engine =
      simulated_engine(shared_model(), {.own_thread = GENERATE(false, true),
                                        .log = log,
                                        .speculate = false,
                                        .health = {.max_temperature = 70, .sensors = root.path()}});
  const Request request = ask("Hello", sampled(6));
  require_same(engine.submit(request).wait(), solo(request));
  const HealthStats health = engine.stats().health;
  CHECK(health.sensors.temperature == 68.5);
  CHECK(health.sensors.under_voltage == true);
  CHECK(health.sensors.throttled == true);
  CHECK(health.duty < 0.1);
  CHECK(health.rest_time.count() > 0);
  CHECK(warnings.size() == 2);
}

TEST_CASE("a long rest gives way to a new duty, a deadline and the engine's end") {
  const auto clock = std::make_shared<SimulatedClock>(false);
  std::optional<Engine> engine = simulated_engine(deep_model(), {.health = {.duty = 0.01}}, clock);
  const Request request = ask("Hello", sampled(5));
  Reply reply = engine->submit(request);
  while (engine->stats().steps == 0) std::this_thread::yield();
  // That step took over 100 ms, so the rest that has begun would last over ten seconds.
  Reply late = engine->submit(ask("Hi", {.deadline = Milliseconds(20)}));
  clock->advance(health::sensor_interval);
  require_error(late.wait().status, ErrorCode::deadline_exceeded, "");
  CHECK(engine->stats().steps == 1);
  if (GENERATE(false, true)) {
    require_error(engine->set_duty(0), ErrorCode::invalid_argument, "duty");
    unwrap(engine->set_duty(1));
    require_same(reply.wait(), unchecked(deep_model(), request));
    CHECK(engine->stats().health.rest_time.count() < 3000);
  } else {
    engine.reset();
    CHECK(reply.wait().finish == Finish::cancelled);
  }
}

TEST_CASE("health options outside their ranges are refused") {
  const auto refused = [](const HealthOptions& health, const char* field) {
    require_error(Engine::create(shared_model(), {.health = health}), ErrorCode::invalid_argument,
                  field);
  };
  refused({.max_temperature = 158}, "max_temperature");
  refused({.duty = 50}, "duty");
  refused({.duty = NAN}, "duty");
  refused({.scrub_share = -1}, "scrub_share");
  refused({.audit_share = 2}, "audit_share");
}

}  // namespace
}  // namespace drywood::test
