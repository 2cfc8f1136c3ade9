// From C: loads a network, trains it on a sine, and checks that its slope is the cosine.
//
//   cc fit_curve.c $(pkg-config --cflags --libs dodiff) -lm && ./a.out curve.txtpb

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include <dodiff/c_api.h>

#define POINTS 200

static void check(dodiff_status status) {
  if (status == DODIFF_OK) return;
  fprintf(stderr, "%s\n", dodiff_last_error());
  exit(1);
}

static dodiff_named_tensor column(const char* name, float* values, int count) {
  const dodiff_type type = {DODIFF_F32, 2, {count, 1}};
  dodiff_named_tensor named = {name, NULL};
  check(dodiff_tensor_wrap(&type, values, count * sizeof(float), &named.tensor));
  return named;
}

static void train(dodiff_model* model) {
  float points[POINTS];
  float sines[POINTS];
  for (int i = 0; i < POINTS; ++i) {
    points[i] = 4.0F * (float)i / POINTS - 2;
    sines[i] = sinf(points[i]);
  }
  const dodiff_named_tensor data[] = {column("x", points, POINTS), column("target", sines, POINTS)};
  const char* names[] = {"updater", "updater.learningRate", "batchSize"};
  const char* values[] = {"adam", "0.01", "50"};
  double loss = 0;
  check(dodiff_model_set_loss(model, "loss"));
  check(dodiff_model_configure_training(model, names, values, 3));
  check(dodiff_model_fit(model, data, 2, 500, NULL, &loss));
  printf("loss %.2g\n", loss);
  dodiff_release(data[0].tensor);
  dodiff_release(data[1].tensor);
}

int main(int argc, char** argv) {
  if (argc != 2) {
    fprintf(stderr, "usage: fit_curve curve.txtpb\n");
    return 2;
  }
  dodiff_model* model = NULL;
  check(dodiff_model_load(argv[1], NULL, &model));
  train(model);

  const char* by = "x";
  const char* name = "slope";
  dodiff_executable* executable = NULL;
  check(dodiff_model_differentiate(model, DODIFF_GRADIENT, "y", &by, &name, 1));
  check(dodiff_executable_create(model, &name, 1, &executable));
  dodiff_release(model);

  // Each run reads `x` and writes `slope` where they are.
  float x = 0;
  float slope = 0;
  const dodiff_named_tensor input = column("x", &x, 1);
  dodiff_named_tensor output = column("slope", &slope, 1);
  float worst = 0;
  for (int i = -2; i <= 2; ++i) {
    x = 0.5F * (float)i;
    check(dodiff_executable_run(executable, &input, 1, &output, 1, NULL));
    printf("at %4.1f the slope is %.3f, and the cosine %.3f\n", x, slope, cosf(x));
    worst = fmaxf(worst, fabsf(slope - cosf(x)));
  }
  dodiff_release(input.tensor);
  dodiff_release(output.tensor);
  dodiff_release(executable);
  return worst < 0.05F ? 0 : 1;
}
