/* The test program is linked so that our own calls to the allocators, and no library's, come here.
 */
#include "tests/support/check.h"
#include "tests/support/slow_device.h"
#include "worker/cli/options.h"
#include "worker/train/setup.h"

#include <sys/mman.h>
#include <unistd.h>

SUITE(steady_state);

static atomic_ulong n_allocations;

/* NOLINTBEGIN(bugprone-reserved-identifier, bugprone-macro-parentheses) */
#define COUNTED(name, parameters, arguments)                                                       \
  void *__real_##name parameters;                                                                  \
  void *__wrap_##name parameters {                                                                 \
    atomic_fetch_add(&n_allocations, 1);                                                           \
    return __real_##name arguments;                                                                \
  }

COUNTED(malloc, (size_t size), (size))
COUNTED(calloc, (size_t count, size_t size), (count, size))
COUNTED(realloc, (void *old, size_t size), (old, size))
COUNTED(reallocarray, (void *old, size_t count, size_t size), (old, count, size))
COUNTED(aligned_alloc, (size_t alignment, size_t size), (alignment, size))
COUNTED(strdup, (const char *text), (text))
COUNTED(mmap, (void *at, size_t size, int access, int flags, int file, off_t offset),
        (at, size, access, flags, file, offset))
/* NOLINTEND(bugprone-reserved-identifier, bugprone-macro-parentheses) */

enum { ROWS = 1600, LOOP_STEPS = 50, MAX_LOOPS = 20 };

/* Buffers reach their largest size at some point that depends on timing. After that, whole epochs
 * pass without one allocation in the readers, the kernels, the client or the embedded server. */
static void train_until_quiet(bool libsvm, const char *model, bool on_device, char *two_flags[2]) {
  px_error err;
  char folder[] = "/tmp/paramux-steady-XXXXXX";
  cr_assert(mkdtemp(folder) && chdir(folder) == 0);
  FILE *file = fopen("data", "w");
  dice d = {.seed = 5};
  if (!libsvm) fputs(two_flags ? "label,a,b,c\n" : "label,a,b\n", file);
  for (int i = 0; i < ROWS; i++) {
    const uint32_t a = roll(&d, 500), b = roll(&d, 50);
    if (libsvm)
      fprintf(file, "%d %u:1%s\n", i % 2, a, b % 2 ? " 999:2" : "");
    else if (two_flags)
      fprintf(file, "%d,x%u,%u,x%u%s\n", i % 2, a, b, b, a % 2 ? "|x7" : "");
    else
      fprintf(file, "%d,x%u,%u\n", i % 2, a, b);
  }
  fclose(file);
  char *flags[9] = {"--data=data", "--batch-size=32", "--epochs=1000",
                    "--dim=4",     "--model",         (char *)model};
  int n_flags = 6;
  for (int i = 0; two_flags && i < 2; i++) flags[n_flags++] = two_flags[i];
  /* The test device multiplies in a plain loop, which takes a sanitizer minutes for wide layers. */
  if (on_device && SANITIZED) flags[n_flags++] = "--hidden=16,8";
  px_worker worker = {.cluster = {.process.threads = 3, .timeout_s = 30},
                      .launch = px_launch_alone(),
                      .log = px_log_open(fopen("log", "w"), "test")};
  px_settings settings = {0};
  px_options options = px_settings_options(&settings, PX_TRAIN);
  px_training_job job = px_training_job_new(&worker, &options);
  OK(px_settings_read(&options, n_flags, flags, &err));
  if (on_device) { /* the one in this program, whose allocations are counted too */
    job.accelerator = slow_device_new("test", 1, 0);
    OK(px_accelerator_adopt(job.accelerator, &err));
  }
  OK(px_training_job_prepare(&job, &err));
  cr_assert_gt(n_allocations, 100, "the allocators are not being counted");
  int n_quiet = 0;
  for (uint64_t loop = 0; loop < MAX_LOOPS && n_quiet < 4; loop++) {
    const unsigned long before = n_allocations;
    OK(px_program_run(&job.training, &worker, loop * LOOP_STEPS, LOOP_STEPS, &err));
    n_quiet = n_allocations == before ? n_quiet + 1 : 0;
  }
  cr_assert_eq(n_quiet, 4);
  px_process_stop(&worker.process);
  px_training_job_close(&job, PX_OK);
  px_process_free(&worker.process);
  px_options_free(&options);
  fclose(worker.log.stream);
  OK(px_remove_tree(folder, &err));
}

Test(steady_state, a_training_step_allocates_nothing) {
  train_until_quiet(false, "deepfm", false, NULL);
}

Test(steady_state, nor_does_one_whose_sizes_have_no_known_maximum) {
  train_until_quiet(true, "fm", false, NULL);
}

Test(steady_state, nor_does_any_model_from_lr_to_dlrm_on_a_device) {
  for (uint32_t kind = 0; kind <= PX_MODEL_DLRM; kind++)
    train_until_quiet(kind == PX_MODEL_FM, px_model_names[kind], true, NULL);
}

Test(steady_state, nor_does_a_recommender) {
  train_until_quiet(false, "din", false, (char *[]){"--sequence=c", "--share=a+c"});
  train_until_quiet(false, "mmoe", false, (char *[]){"--labels=label,b", "--ignore=c"});
  train_until_quiet(false, "two-tower", false, (char *[]){"--item=a", "--ignore=label"});
}
