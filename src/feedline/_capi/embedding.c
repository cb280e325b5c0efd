/* What must work without Python: starting it, stopping its workers, and the last error.
 *
 * cffi's code comes before this, with FEEDLINE_PYTHON and FEEDLINE_LIBPYTHON defined.
 */
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>

#define FEEDLINE_NO_CUDA_HEADERS
#include "dali/dali.h"
#include "dali/operators.h"

enum { MESSAGE_SIZE = 8192 };

static __thread daliResult_t last_error;
static __thread char last_message[MESSAGE_SIZE];

static char start_failure[MESSAGE_SIZE];
static _Atomic int owns_python, is_forked;

static daliResult_t record_error(daliResult_t error, const char *message) {
  snprintf(last_message, MESSAGE_SIZE, "%s", message);
  return last_error = error;
}

static void record_start_failure(const char *cause) {
  snprintf(
      start_failure, MESSAGE_SIZE,
      "Feedline can't start in %s: %s. Run `feedline capi` again, and link with what it gives.",
      FEEDLINE_PYTHON, cause);
}

daliResult_t daliGetLastError(void) { return last_error; }

const char *daliGetLastErrorMessage(void) { return last_message; }

void daliClearLastError(void) { record_error(DALI_SUCCESS, ""); }

#define RESULT(code, description) {code, #code, description}
static const struct result {
  daliResult_t code;
  const char *name, *description;
} results[] = {
    RESULT(DALI_SUCCESS, "All went well."),
    RESULT(DALI_NO_DATA, "There is nothing to return."),
    RESULT(DALI_NOT_READY, "The result is still in the making."),
    RESULT(DALI_ERROR_INVALID_HANDLE, "A handle is null, released or of another kind."),
    RESULT(DALI_ERROR_INVALID_ARGUMENT, "An argument has a value that it can't have."),
    RESULT(DALI_ERROR_INVALID_TYPE, "The element type is not one that can be used here."),
    RESULT(DALI_ERROR_INVALID_OPERATION, "The object can't do this as it is."),
    RESULT(DALI_ERROR_OUT_OF_RANGE, "There is no item at that position."),
    RESULT(DALI_ERROR_INVALID_KEY, "Nothing has that name."),
    RESULT(DALI_ERROR_SYSTEM, "The system refused a request."),
    RESULT(DALI_ERROR_PATH_NOT_FOUND, "A file or folder is missing."),
    RESULT(DALI_ERROR_IO_ERROR, "Reading or writing failed."),
    RESULT(DALI_ERROR_TIMEOUT, "A wait took too long."),
    RESULT(DALI_ERROR_OUT_OF_MEMORY, "There is not enough memory."),
    RESULT(DALI_ERROR_INTERNAL, "Feedline itself is at fault."),
    RESULT(DALI_ERROR_UNLOADING, "The library was shut down."),
    RESULT(DALI_ERROR_CUDA_ERROR, "The GPU is missing or failed."),
    {DALI_ERROR, "<invalid>", "No call gives this code."},
};

static const struct result *result_of(daliResult_t code) {
  const struct result *each = results;
  while (each->code != code && each->code != DALI_ERROR) each++;
  return each;
}

const char *daliGetErrorName(daliResult_t error) { return result_of(error)->name; }

const char *daliGetErrorDescription(daliResult_t error) { return result_of(error)->description; }

/* Python's exit handlers stop the workers. Python itself stays up, so that the program's own exit
 * handlers and other threads can still release what they hold. */
static void stop_workers(void) {
  if (!owns_python || is_forked || !Py_IsInitialized()) return;
  PyGILState_STATE state = PyGILState_Ensure();
  PyRun_SimpleString("import atexit; atexit._run_exitfuncs()");
  PyGILState_Release(state);
}

#ifdef __GLIBC__
/* Libraries that are loaded late, such as LLVM and OpenCV, are torn down before our `atexit`
 * handler runs, with workers still inside them. The main thread's destructors run earlier. */
extern int __cxa_thread_atexit_impl(void (*)(void *), void *, void *);
extern void *__dso_handle;

static void on_main_thread_exit(void *unused) { stop_workers(); }

__attribute__((constructor)) static void watch_main_thread(void) {
  if (syscall(SYS_gettid) == getpid())
    __cxa_thread_atexit_impl(on_main_thread_exit, NULL, &__dso_handle);
}
#endif

static void note_fork(void) { is_forked = 1; }

/* The executable's path leads Python to its virtual environment. The program's locale, streams
 * and signals stay as they are, and PYTHON* variables are not read. */
static PyStatus initialize_python(void) {
  PyPreConfig early;
  PyPreConfig_InitIsolatedConfig(&early);
  early.utf8_mode = 1;
  PyStatus status = Py_PreInitialize(&early);
  if (PyStatus_Exception(status)) return status;
  PyConfig config;
  PyConfig_InitIsolatedConfig(&config);
  config.isolated = 0;
  config.user_site_directory = 1;
  config.buffered_stdio = 0;
  status = PyConfig_SetBytesString(&config, &config.program_name, FEEDLINE_PYTHON);
  if (!PyStatus_Exception(status)) status = Py_InitializeFromConfig(&config);
  PyConfig_Clear(&config);
  return status;
}

static void start_python(void) {
  if (Py_IsInitialized()) return;
  /* Extension modules need Python's symbols, which a local `dlopen` of this library would hide. */
  dlopen(FEEDLINE_LIBPYTHON, RTLD_NOW | RTLD_GLOBAL);
  PyStatus status = initialize_python();
  if (PyStatus_Exception(status)) {
    record_start_failure(status.err_msg ? status.err_msg : "Python exited");
    return;
  }
  /* The first import of `signal` takes SIGINT, whatever the configuration says. */
  struct sigaction interrupt;
  sigaction(SIGINT, NULL, &interrupt);
  Py_XDECREF(PyImport_ImportModule("signal"));
  sigaction(SIGINT, &interrupt, NULL);
  PyEval_SaveThread();
  owns_python = 1;
  pthread_atfork(NULL, NULL, note_fork);
  atexit(stop_workers);
}

/* DALI_SUCCESS if Python can be called. */
static daliResult_t enter(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, start_python);
  if (is_forked)
    return record_error(DALI_ERROR_INVALID_OPERATION,
                        "Feedline was started before a fork, and its threads stayed in the parent; "
                        "fork before the first call");
  if (!start_failure[0] && !Py_IsInitialized())
    return record_error(DALI_ERROR_UNLOADING, "the program has finalized Python");
  if (!start_failure[0] && cffi_start_python() != 0)
    record_start_failure("cffi did not load; see the standard error stream");
  return start_failure[0] ? record_error(DALI_ERROR_SYSTEM, start_failure) : DALI_SUCCESS;
}

void daliInitOperators(void) { enter(); }
