/* (set-values (list SETTING...) M) gives variables of M other initial values, and makes
 * functions of M return at once. It changes the definitions themselves, so unlike interposition it
 * also reaches static symbols, and uses from inside the same file.
 *
 *   NAME=NUMBER     an integer, or with a point or an exponent a float or double
 *   NAME[]=TEXT     an array of characters
 *   *NAME=TEXT      a pointer, to a new string
 *   NAME()=INTEGER  a function that returns this
 *   NAME()=         a function that returns nothing
 */
#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <omos-pass.h>
#include <stdlib.h>
#include <string.h>

enum form { NUMBER, ARRAY, POINTER, FUNCTION };

struct setting {
  const char* text; /* as written, for messages */
  enum form form;
  const char* name;
  const char* value;
};

static const struct omos_image* omos;

static bool remove_suffix(char* name, const char* suffix) {
  const size_t length = strlen(name);
  if (length < strlen(suffix) || strcmp(name + length - strlen(suffix), suffix) != 0) return false;
  name[length - strlen(suffix)] = '\0';
  return true;
}

/* The pass has a process of its own that ends with it, so nothing here is freed. */
static struct setting parse_setting(const char* text) {
  const char* equals = strchr(text, '=');
  char* name = strndup(text, equals != NULL ? (size_t)(equals - text) : 0);
  if (name == NULL) omos->fail("out of memory");
  enum form form = NUMBER;
  if (remove_suffix(name, "()")) {
    form = FUNCTION;
  } else if (remove_suffix(name, "[]")) {
    form = ARRAY;
  } else if (name[0] == '*') {
    form = POINTER;
    ++name;
  }
  if (name[0] == '\0')
    omos->fail("\"%s\" is none of NAME=NUMBER, NAME[]=TEXT, *NAME=TEXT and NAME()=[INTEGER]", text);
  return (struct setting){text, form, name, equals + 1};
}

/* False unless the value is written as an integer. Fails unless that fits in `size` bytes, as a
 * signed or an unsigned number: a symbol does not say which its variable is. */
static bool parse_integer(const struct setting* setting, size_t size, uint64_t* result) {
  const bool is_negative = setting->value[0] == '-';
  const char* digits = setting->value + is_negative;
  char* end = NULL;
  errno = 0;
  const uint64_t magnitude = strtoull(digits, &end, 0);
  if (!isdigit((unsigned char)digits[0]) || *end != '\0') return false;
  const uint64_t largest = UINT64_MAX >> (64 - 8 * size);
  if (errno == ERANGE || magnitude > (is_negative ? largest / 2 + 1 : largest))
    omos->fail("%s: the value does not fit in %zu bits", setting->text, 8 * size);
  *result = is_negative ? -magnitude : magnitude;
  return true;
}

static void set_number(const struct setting* setting, const struct omos_symbol* variable) {
  const size_t size = variable->size;
  if (size != 1 && size != 2 && size != 4 && size != 8)
    omos->fail("%s: the variable has %zu bytes, and a number has 1, 2, 4 or 8", setting->text,
               size);
  uint64_t integer = 0;
  if (parse_integer(setting, size, &integer)) {
    omos->write(variable->address, &integer, size);
    return;
  }
  char* end = NULL;
  const double real = strtod(setting->value, &end);
  if (strpbrk(setting->value, ".eEpP") == NULL || end == setting->value || *end != '\0')
    omos->fail("%s: the value is not a number; for text write %s[]= or *%s=", setting->text,
               setting->name, setting->name);
  const float single = (float)real;
  if (size < sizeof single || isinf(size == sizeof single ? single : real))
    omos->fail("%s: the value does not fit in %zu bits", setting->text, 8 * size);
  omos->write(variable->address, size == sizeof single ? (const void*)&single : &real, size);
}

static void set_array(const struct setting* setting, const struct omos_symbol* variable) {
  const size_t size = strlen(setting->value) + 1;
  if (size > variable->size)
    omos->fail("%s: the text and its terminator take %zu bytes, and the array has %zu",
               setting->text, size, variable->size);
  char* padded = calloc(variable->size, 1);
  if (padded == NULL) omos->fail("out of memory");
  omos->write(variable->address, memcpy(padded, setting->value, size), variable->size);
}

static void set_pointer(const struct setting* setting, const struct omos_symbol* variable) {
  if (variable->size != sizeof(uint64_t))
    omos->fail("%s: the variable has %zu bytes, so it is no pointer", setting->text,
               variable->size);
  const size_t size = strlen(setting->value) + 1;
  const uint64_t string = omos->allocate_data(size);
  omos->write(string, setting->value, size);
  omos->write(variable->address, &string, sizeof string);
}

/* The length of the x86-64 padding instruction at `code`; 0 if it is something else. */
static size_t padding_length(const uint8_t* code) {
  size_t length = 0;
  while (code[length] == 0x66 || code[length] == 0x2e) ++length;
  if (code[length] == 0x90 || code[length] == 0xcc) return length + 1;
  if (code[length] != 0x0f || code[length + 1] != 0x1f) return 0;
  const uint8_t operand = code[length + 2];
  const size_t displacement = operand >> 6 == 1 ? 1 : operand >> 6 == 2 ? 4 : 0;
  return length + 3 + ((operand & 7) == 4) + displacement;
}

/* The number of bytes from `address` to the next multiple of 16, if they are all padding. */
static size_t padding_at(uint64_t address) {
  uint8_t code[32] = {0};
  const size_t size = -address % 16;
  omos->read(address, code, size);
  size_t offset = 0;
  while (offset < size && padding_length(code + offset) != 0)
    offset += padding_length(code + offset);
  return offset == size ? size : 0;
}

/* Writes x86-64 code that returns the value, and gives its length. */
static size_t encode_return(const struct setting* setting, uint8_t* code) {
  size_t length = 0;
  uint64_t value = 0;
  /* A caller in the same file may count on a function without a result to leave %rax alone. */
  if (setting->value[0] != '\0') {
    if (!parse_integer(setting, sizeof value, &value))
      omos->fail("%s: a function can only be made to return an integer", setting->text);
    const bool is_wide = value > UINT32_MAX;
    if (is_wide) code[length++] = 0x48;
    code[length++] = 0xb8; /* mov $value, %eax or %rax */
    memcpy(code + length, &value, is_wide ? 8 : 4);
    length += is_wide ? 8 : 4;
  }
  code[length++] = 0xc3; /* ret */
  return length;
}

static void set_function(const struct setting* setting, const struct omos_symbol* function) {
  static const uint8_t endbr64[] = {0xf3, 0x0f, 0x1e, 0xfa}; /* indirect calls may need it */
  uint8_t code[16] = {0};
  if (function->size >= sizeof endbr64) omos->read(function->address, code, sizeof endbr64);
  size_t length = memcmp(code, endbr64, sizeof endbr64) == 0 ? sizeof endbr64 : 0;
  length += encode_return(setting, code + length);
  if (length > function->size &&
      (function->size == 0 ||
       length > function->size + padding_at(function->address + function->size)))
    omos->fail("%s: the new code takes %zu bytes, and the function has %zu", setting->text, length,
               function->size);
  omos->write(function->address, code, length);
}

static void require_kind(const struct setting* setting, const struct omos_symbol* symbol) {
  const char* problem = NULL;
  if (symbol->kind == OMOS_SYMBOL_IFUNC)
    problem = "an IFUNC, whose code other names may share; use interpose";
  else if (symbol->kind == OMOS_SYMBOL_THREAD_LOCAL)
    problem = "thread-local, and cannot be set";
  else if (symbol->kind == OMOS_SYMBOL_OTHER)
    problem = "marked as neither a function nor a variable";
  else if (symbol->kind == OMOS_SYMBOL_FUNCTION && setting->form != FUNCTION)
    problem = "a function; write () after its name";
  else if (symbol->kind == OMOS_SYMBOL_VARIABLE && setting->form == FUNCTION)
    problem = "a variable, not a function";
  if (problem != NULL) omos->fail("%s: %s is %s", setting->text, setting->name, problem);
}

static void apply(const struct setting* setting) {
  static void (*const setters[])(const struct setting*, const struct omos_symbol*) = {
      [NUMBER] = set_number,
      [ARRAY] = set_array,
      [POINTER] = set_pointer,
      [FUNCTION] = set_function};
  const struct omos_symbol* winner = omos->look_up(setting->name);
  bool found = false;
  bool found_export = false;
  bool found_winner = false;
  for (size_t module = 0; module < omos->module_count; ++module) {
    size_t count = 0;
    const struct omos_symbol* symbols = omos->symbols(module, &count);
    for (size_t index = 0; index < count; ++index) {
      const struct omos_symbol* symbol = &symbols[index];
      if (strcmp(symbol->name, setting->name) != 0) continue;
      require_kind(setting, symbol);
      setters[setting->form](setting, symbol);
      omos->count(module, setting->form == FUNCTION ? "functions_set" : "variables_set", 1);
      found = true;
      found_export |= symbol->is_exported;
      found_winner |= symbol == winner;
    }
  }
  if (!found)
    omos->fail("%s: no module of M defines %s%s", setting->text, setting->name,
               winner != NULL ? ", though another of the program does"
                              : "; a stripped file names only what it exports");
  /* An executable often has its own copy of a library's variable, which the library then uses too.
   */
  if (setting->form != FUNCTION && found_export && winner != NULL && !found_winner)
    omos->fail("%s: the program uses a %s outside M; put the pass around the whole program",
               setting->text, setting->name);
}

void omos_pass(const struct omos_image* image) {
  omos = image;
  if (omos->argument_count == 0) omos->fail("it needs settings, such as \"verbose=1\"");
  for (size_t index = 0; index < omos->argument_count; ++index) {
    const struct setting setting = parse_setting(omos->arguments[index]);
    apply(&setting);
  }
}
