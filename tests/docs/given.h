// What the manual's C takes for granted. tests/package/c.sh runs it, with a model as its argument.
#include <drywood/drywood.h>
#include <stdio.h>

static drywood_model* model;
static drywood_engine* engine;

static int report(drywood_error* error) {
  fprintf(stderr, "%s\n", drywood_error_message(error));
  drywood_error_free(error);
  return 1;
}

static void draw_frame(void) {}

int run_blocks(void);

int main(int argc, char** argv) {
  drywood_error* error = drywood_model_open(argv[argc - 1], NULL, &model);
  if (!error) error = drywood_engine_create(model, NULL, &engine);
  const int status = error ? report(error) : run_blocks();
  drywood_engine_free(engine);
  drywood_model_free(model);
  return status;
}
