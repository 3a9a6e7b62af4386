/* A record is its length and a protobuf Event, each with a checksum. The few fields that are needed
 * are written directly; every length in them fits one byte. */
#include "worker/report/events.h"

#include "worker/report/curves.h"

#include <math.h>
#include <string.h>
#include <time.h>

enum {
  WALL_TIME = 0x09,
  STEP = 0x10,
  FILE_VERSION = 0x1a,
  SUMMARY = 0x2a,
  FIRST_FIELD = 0x0a,
  SIMPLE_VALUE = 0x15
};

static void write_checked(const void *bytes, size_t size, FILE *to) {
  uint32_t crc = UINT32_MAX; /* CRC-32C */
  for (size_t i = 0; i < size; i++) {
    crc ^= ((const uint8_t *)bytes)[i];
    for (int bit = 0; bit < 8; bit++) crc = crc >> 1 ^ (crc & 1 ? 0x82f63b78U : 0);
  }
  const uint32_t masked = (~crc >> 15 | ~crc << 17) + 0xa282ead8U;
  fwrite(bytes, 1, size, to);
  fwrite(&masked, sizeof masked, 1, to);
}

static uint8_t *put_text(uint8_t *end, uint8_t field, const char *text) {
  *end++ = field;
  *end++ = (uint8_t)strlen(text);
  return mempcpy(end, text, strlen(text));
}

/* With no tag, it is the event that opens a file. */
static void write_event(double wall_time, uint64_t step, const char *tag, float value, FILE *to) {
  uint8_t event[128] = {WALL_TIME}, *end = mempcpy(event + 1, &wall_time, sizeof wall_time);
  for (*end++ = STEP; step >= 0x80; step >>= 7) *end++ = (uint8_t)(step | 0x80);
  *end++ = (uint8_t)step;
  if (tag) {
    const size_t size = 2 + strlen(tag) + 1 + sizeof value;
    end = mempcpy(end, (uint8_t[]){SUMMARY, (uint8_t)(size + 2), FIRST_FIELD, (uint8_t)size}, 4);
    end = put_text(end, FIRST_FIELD, tag);
    *end++ = SIMPLE_VALUE;
    end = mempcpy(end, &value, sizeof value);
  } else {
    end = put_text(end, FILE_VERSION, "brain.Event:2");
  }
  write_checked(&(uint64_t){(uint64_t)(end - event)}, sizeof(uint64_t), to);
  write_checked(event, (size_t)(end - event), to);
}

static px_status open_files(px_events *self, const char *run, double train_seconds, px_error *err) {
  PX_TRY(px_path_format(&self->path, err, "%s/metrics.jsonl", run));
  if (!(self->metrics = fopen(self->path.text, "re")))
    return px_file_error("open", self->path.text, err);
  PX_TRY(px_path_format(&self->path, err, "%s/" PX_EVENTS_FILE, run));
  if (!(self->file = fopen(self->path.text, "we")))
    return px_file_error("create", self->path.text, err);
  self->start_time = (double)time(NULL) - train_seconds;
  write_event(self->start_time, 0, NULL, 0, self->file);
  return PX_OK;
}

px_status px_events_catch_up(px_events *self, const char *run, double train_seconds,
                             px_error *err) {
  if (!self->file) PX_TRY(open_files(self, run, train_seconds, err));
  clearerr(self->metrics);
  for (char line[PX_METRICS_LINE_BYTES]; fgets(line, sizeof line, self->metrics);) {
    double values[PX_CURVES];
    px_json_read_numbers(line, px_curve_paths, PX_CURVES, values);
    for (size_t i = PX_CURVE_LOSS; values[PX_CURVE_STEPS] >= 0 && i < PX_CURVES; i++) {
      const char *const *keys = px_curve_paths[i].keys;
      char tag[64];
      snprintf(tag, sizeof tag, "%s/%s", keys[1] ? keys[0] : "train", keys[keys[1] != NULL]);
      if (!isnan(values[i]))
        write_event(self->start_time + values[PX_CURVE_SECONDS], (uint64_t)values[PX_CURVE_STEPS],
                    tag, (float)values[i], self->file);
    }
  }
  return fflush(self->file) == 0 ? PX_OK : px_file_error("write", self->path.text, err);
}

void px_events_close(px_events *self) {
  if (self->file) fclose(self->file);
  if (self->metrics) fclose(self->metrics);
}
