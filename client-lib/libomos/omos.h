/* libomos: loads blueprints into a running program. See libomos(3).
 *
 * Every function may be called from any thread. None prints or exits: a failure gives NULL or -1,
 * and is described in `*error` unless that is NULL. */
#ifndef OMOS_H
#define OMOS_H

#ifdef __cplusplus
extern "C" {
#endif

enum omos_status {
  OMOS_FAILED = 125,      /* no daemon, no memory, or a bad argument */
  OMOS_UNBUILDABLE = 126, /* the blueprint cannot be built, or bound to this program */
  OMOS_NOT_FOUND = 127    /* a file, blueprint or symbol */
};

struct omos_error {
  int status; /* an omos_status */
  char message[2044];
};

struct omos_module;

/* Builds or finds the library that a blueprint describes, loads it and runs its constructors.
 * `name` is a name as in a blueprint; a relative one is in the working folder.
 * `specializations` is NULL or a NULL-terminated list, innermost first. Each is a KIND for
 * `specialize`, or a call without its last operand, such as "(hide \"^internal_\")". */
struct omos_module* omos_load(const char* name, const char* const* specializations,
                              struct omos_error* error);

/* Likewise for a blueprint's text. Its relative names are in `folder`, or with NULL in the working
 * folder. */
struct omos_module* omos_load_text(const char* text, const char* folder,
                                   const char* const* specializations, struct omos_error* error);

/* The address of a function or variable that the module, or a library that it needs, defines. */
void* omos_symbol(struct omos_module* module, const char* name, struct omos_error* error);

/* Stores the address of each of the NULL-terminated `names`, and NULL for one that is missing.
 * Returns 0 if all were found. */
int omos_symbols(struct omos_module* module, const char* const* names, void** addresses,
                 struct omos_error* error);

/* Frees `module`, which may be NULL. The last unload of a library runs its destructors and unmaps
 * it. */
int omos_unload(struct omos_module* module, struct omos_error* error);

#ifdef __cplusplus
}
#endif

#endif
