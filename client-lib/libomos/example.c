/* Plots a formula by having OMOS compile and link it into this running program.
 *
 *   cc example.c $(pkg-config --cflags --libs omos) -o plot
 *   ./plot 'sin(x) * exp(-x / 4) * gain'
 */
#include <omos.h>
#include <stdio.h>

/* The formula can use this, although the executable does not export it. */
double gain = 1.5;

static const char blueprint[] =
    "(merge /lib/libm (source \"c\" \"#include <math.h>\\n"
    "extern double gain; double formula(double x) { return %s; }\"))";

int main(int argc, char** argv) {
  char text[1024];
  snprintf(text, sizeof text, blueprint, argc > 1 ? argv[1] : "sin(x)");

  struct omos_error error;
  struct omos_module* module = omos_load_text(text, NULL, NULL, &error);
  void* address = module ? omos_symbol(module, "formula", &error) : NULL;
  if (!address) {
    fprintf(stderr, "%s\n", error.message);
    return error.status;
  }

  double (*formula)(double) = (double (*)(double))address;
  for (int step = 0; step <= 20; ++step) {
    const double y = formula(step / 2.0);
    const double column = y > -1.5 && y < 1.5 ? 31 + 20 * y : 0;
    printf("%4.1f %7.3f %*s\n", step / 2.0, y, (int)column, column > 0 ? "*" : "");
  }
  return omos_unload(module, NULL);
}
