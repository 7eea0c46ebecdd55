// A backend with one kernel of its own, checked against the reference before it is used.
#include <cmath>
#include <drywood/drywood.hpp>
#include <iostream>

int report(const drywood::Error& error) { return std::cerr << error.message << '\n', 1; }

class LibmBackend final : public drywood::ForwardingBackend {
 public:
  using ForwardingBackend::ForwardingBackend;

  std::string_view name() const noexcept override { return "libm"; }

  // The system's exp rounds in its own way, so `features()` is right not to claim `exact`.
  drywood::Status gate(const drywood::GateOp& op) override {
    if (op.activation != drywood::Activation::silu || op.up == nullptr) return inner().gate(op);
    for (std::size_t i = 0; i < op.count; ++i) {
      op.gate[i] = op.gate[i] / (1 + std::exp(-op.gate[i])) * op.up[i];
    }
    return {};
  }
};

int main(int argc, char** argv) {
  auto model = drywood::Model::open(argc > 1 ? argv[1] : "smollm2.dw");
  if (!model) return report(model.error());
  auto built_in = drywood::make_backend();
  if (!built_in) return report(built_in.error());
  const auto backend = std::make_shared<LibmBackend>(*built_in);
  if (auto passed = drywood::check_backend(*model, backend); !passed) return report(passed.error());

  auto engine = drywood::Engine::create(*model, {.backend = backend});
  if (!engine) return report(engine.error());
  const drywood::Completion answer =
      engine->submit({.prompt = "The backend conforms, and", .options = {.max_tokens = 20}}).wait();
  if (!answer.status) return report(answer.status.error());
  std::cout << "The backend conforms, and" << answer.text << '\n';
}
