// What holds the load back, and what to change.
#include "profile/formatting.hpp"
#include "profile/profile.hpp"

namespace drywood::profile {
namespace {

constexpr double queueing_from = 0.25;     // Of the latency.
constexpr double memory_bound_from = 0.5;  // Of the steps' time.
constexpr double noisy_from = 0.25;
constexpr double resting_from = 0.1;  // Of the test's time.

class Advisor {
 public:
  explicit Advisor(const Profile& profile) : profile_(profile), load_(profile.summary) {}

  Diagnosis run() && {
    health();
    if (load_.waiting >= queueing_from) {
      queueing();
    } else if (load_.memory_share >= memory_bound_from) {
      memory_bound();
    } else {
      compute_bound();
    }
    settings();
    targets();
    return std::move(diagnosis_);
  }

 private:
  template <class... Arguments>
  void advise(fmt::format_string<const Arguments&...> format, const Arguments&... arguments) {
    diagnosis_.changes.push_back(format_text<Arguments...>(format, arguments...));
  }

  void health() {
    if (load_.faults > 0) {
      advise(
          "Check this machine's cooling, power supply and memory, and use --checks strict "
          "meanwhile: the checks found {}.",
          count_text(load_.faults, "fault"));
    }
    if (load_.under_voltage_share > 0) {
      advise("Use a stronger power supply or a shorter cable: the board reported under-voltage.");
    }
    if (load_.throttled_share > 0) {
      advise("Cool the board, or set --max-celsius: its firmware slowed it down.");
    }
    if (load_.rest_share >= resting_from) {
      advise(
          "For speed, raise --duty or --max-celsius, or cool the machine: it rested for {} of the "
          "test with work waiting.",
          percent_text(load_.rest_share));
    }
  }

  void queueing() {
    diagnosis_.bound = "queueing";
    diagnosis_.reason = format_text(
        "Requests spent {} of their time waiting for their turn, and the engine was busy for {} of "
        "the test.",
        percent_text(load_.waiting), percent_text(load_.utilisation()));
    // Steps during which a request stood in the queue, by what kept it out.
    double no_place = 0;
    double no_pages = 0;
    const std::size_t concurrency = profile_.options.engine.max_running;
    const std::size_t chunk = profile_.options.engine.chunk;
    const std::size_t places = std::min(concurrency, chunk != 0 ? chunk : 256);
    for (const StepEntry& step : profile_.load.steps) {
      if (step.queued > 0) (step.running >= places ? no_place : no_pages) += step.cost.ms();
    }
    const double notable = load_.busy.ms() / 10;
    if (no_place > notable) {
      advise("Raise {}: for {} of the busy time, requests waited for one of {}.",
             places < concurrency ? "--chunk" : "--concurrency",
             percent_text(no_place / load_.busy.ms()), count_text(places, "place"));
    }
    if (no_pages > notable) {
      advise("Raise --kv-memory: for {} of the busy time, requests waited for pages, with {}.",
             percent_text(no_pages / load_.busy.ms()), count_text(load_.preemptions, "preemption"));
    }
    if (load_.busy.ms() > 0) {
      advise(
          "Spread the arrivals out, or add machines: while busy, this one finished {} requests a "
          "second.",
          number_text(1000 * real(load_.completed) / load_.busy.ms()));
    }
    prompts();
  }

  void memory_bound() {
    const StepCost& busy = load_.busy;
    const double kv_share = busy.attention.bytes / busy.total().bytes;
    diagnosis_.bound = "memory-bound";
    diagnosis_.reason = format_text(
        "Even at this machine's full bandwidth, reading what the steps read takes {} of their "
        "time. "
        "{} of those bytes are weights, and {} are keys and values.",
        percent_text(load_.memory_share), percent_text(1 - kv_share), percent_text(kv_share));
    if (kv_share > 0.5) {
      advise(
          "Shorten the contexts: these requests are past the knee, where more streams no longer "
          "share most of what a step reads.");
      return;
    }
    const Sweep& sweep = profile_.sweep;
    const std::vector<Sample> batches = sweep.batches(sweep.decodes(1).front().shape.context);
    const auto more = std::find_if(batches.begin(), batches.end(), [&](const Sample& sample) {
      return real(sample.shape.streams) >= std::max(2 * load_.mean_streams, profile_.ridge());
    });
    if (more != batches.end()) {
      advise(
          "For throughput, serve more requests at once: a decode step had {} streams on average, "
          "and {} streams make {:.1f} times the tokens of one.",
          number_text(load_.mean_streams), more->shape.streams,
          more->tokens_a_second() / batches.front().tokens_a_second());
    }
    const double bits = 8 * real(profile_.model.weight_bytes) / real(profile_.model.parameters);
    advise("For latency, read fewer bytes a token: {}.",
           bits > 6
               ? format_text("this file has {:.1f} bits a weight, so try quantize --bits 4", bits)
               : "take a smaller model, or a machine with faster memory");
  }

  void compute_bound() {
    const Cost busy = load_.busy.total();
    diagnosis_.bound = "compute-bound";
    diagnosis_.reason = format_text(
        "At this machine's full bandwidth, reading what the steps read would take only {} of their "
        "time. Their multiply-adds ran at {} of the int8 peak.",
        percent_text(load_.memory_share),
        percent_text(profile_.machine.multiply_ms(busy) / busy.ms));
    prompts();
    if (const double share = load_.busy.attention.ms / busy.ms; share > 1.0 / 3) {
      advise("Shorten the contexts: attention took {} of the steps' time.", percent_text(share));
    }
    advise("Take a smaller model, or a machine with more cores or wider int8 instructions.");
  }

  void prompts() {
    if (load_.prompt_step_share < 1.0 / 3) return;
    advise(
        "Shorten the prompts, or put what they share first: steps that read prompts took {} of "
        "the busy time, and the prefix cache supplied {} of their tokens.",
        percent_text(load_.prompt_step_share),
        percent_text(real(load_.cached_tokens) / real(load_.prompt_tokens)));
  }

  void settings() {
    const std::size_t cpus = default_threads();
    if (const std::size_t threads = profile_.machine.threads; threads != cpus) {
      advise("Try --threads {}, which is the default here; this run had {}.", cpus, threads);
    }
    if (const std::string fastest = unwrap(available_isas()).front(); profile_.isa != fastest) {
      advise("Leave out --isa: this CPU runs {}, and this run had {}.", fastest, profile_.isa);
    }
    if (profile_.sweep.kv_type != KvType::int8 && profile_.model.kv_type == KvType::int8) {
      advise("Leave out --kv-type: int8 pages have about half the bytes.");
    }
    if (const double noise = profile_.sweep.noise(); noise >= noisy_from) {
      advise(
          "Profile again when the machine is quiet: a typical step took {} longer than its fastest "
          "repeat.",
          percent_text(noise));
    }
  }

  void targets() {
    if (load_.good == load_.completed) return;
    const ProfileOptions& options = profile_.options;
    diagnosis_.reason +=
        format_text(" Of {}, {} missed the first-token target of {} and {} the gap target of {}.",
                    count_text(load_.completed, "request"), load_.late_first_tokens,
                    time_text(real(options.first_token_ms)), load_.slow_streams,
                    time_text(real(options.gap_ms)));
    const double alone = profile_.sweep.decodes(1).front().cost.ms();
    if (load_.slow_streams > 0 && alone < real(options.gap_ms)) {
      advise(
          "For shorter gaps, lower --concurrency or --chunk, at the price of later first tokens: "
          "a stream alone has gaps of {}.",
          time_text(alone));
    }
  }

  const Profile& profile_;
  const LoadSummary& load_;
  Diagnosis diagnosis_;
};

}  // namespace

Diagnosis diagnose(const Profile& profile) { return Advisor(profile).run(); }

}  // namespace drywood::profile
