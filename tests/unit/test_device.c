/* A device's operators against the CPU's. PARAMUX_TEST_DEVICE names another than the test device.
 */
#include "tests/support/check.h"
#include "tests/support/slow_device.h"
#include "worker/engine/device_check.h"

SUITE(device);

static px_error err;

static px_accelerator *open_device(void) {
  const char *name = getenv("PARAMUX_TEST_DEVICE");
  px_accelerator *device = NULL;
  OK(px_accelerator_open(name ? name : "test", 0, &device, &err));
  return device;
}

Test(device, passes_the_check_that_a_job_makes) {
  px_accelerator *device = open_device();
  OK(px_device_check(&device->device, PX_PRECISION_BF16, &err));
  px_accelerator_close(&device);
}

/* Some have no numbers, a single row, or more items than a GPU has threads in a block. */
Test(device, runs_every_operator_of_the_models_from_lr_to_dlrm_as_the_cpu_does) {
  px_accelerator *device = open_device();
  dice d = {.seed = 18};
  for (uint32_t i = 0; i < PX_MODEL_DIN * 3 * 6; i++) {
    const px_device_case with = {i % PX_MODEL_DIN,
                                 i / PX_MODEL_DIN % 3,
                                 roll(&d, 6) ? PX_PRECISION_F32 : PX_PRECISION_BF16,
                                 1 + roll(&d, roll(&d, 3)   ? 40
                                              : roll(&d, 2) ? 300
                                                            : 1),
                                 roll(&d, 4),
                                 2 + roll(&d, 8),
                                 1 + roll(&d, 18),
                                 roll(&d, 2),
                                 i};
    cr_assert(px_device_check_case(&device->device, with, &err) == PX_OK, "case %u: %s", i,
              err.text);
  }
  px_accelerator_close(&device);
}

Test(device, names_the_bytes_that_it_has_no_room_for) {
  px_accelerator *device = slow_device_new("test", 1, 1);
  FAILS(px_accelerator_adopt(device, &err), PX_NO_MEMORY, "8388608 more bytes");
  px_accelerator_close(&device);
}
