#include "comm/wire/messages.h"
#include "tests/support/check.h"

SERIAL_SUITE(wire);

static px_error err;

static px_status decode(const void *bytes, size_t size, px_header *header) {
  memset(header, 0, sizeof *header);
  return px_codec_read_once(px_header_fields, bytes, size, header, &err);
}

static msgpack_sbuffer encode_sample(px_header *header) {
  memset(header, 0, sizeof *header);
  header->type = PX_MSG_STEP;
  header->seq = UINT64_MAX;
  header->last = true;
  header->weight = 0.1;
  header->table.l1 = -2.5F;
  header->n_ops = PX_MAX_OPS;
  for (uint32_t i = 0; i < PX_MAX_OPS; i++)
    header->ops[i].op = PX_OP_PUSH, header->ops[i].rows = 1U << 2 * i;
  memset(header->text, 'x', sizeof header->text - 1);
  msgpack_sbuffer bytes = {0};
  cr_assert(px_codec_write(px_header_fields, header, msgpack_sbuffer_write, &bytes));
  return bytes;
}

Test(wire, a_header_reads_back_whole_and_no_part_of_it_does) {
  px_header sent, received;
  msgpack_sbuffer bytes = encode_sample(&sent);
  OK(decode(bytes.data, bytes.size, &received));
  cr_assert(same_bits(&sent, &received, sizeof sent));
  for (size_t size = 0; size < bytes.size; size++)
    cr_assert_eq(decode(bytes.data, size, &received), PX_PROTOCOL);
  msgpack_sbuffer_destroy(&bytes);
}

Test(wire, false_claims_and_wrong_types_are_refused_and_new_fields_skipped) {
  px_header header;
  FAILS(decode("\xdd\xff\xff\xff\xff", 5, &header), PX_PROTOCOL, "not valid msgpack");
  FAILS(decode("\x81\xa3seq\xff", 6, &header), PX_PROTOCOL, "\"seq\"");
  FAILS(decode("\x81\xa6weight\xca\x7f\xc0\x00\x00", 13, &header), PX_PROTOCOL, "\"weight\"");
  FAILS(decode("\x81\xa3ops\xdc\x00\x11\x80\x80\x80\x80\x80\x80\x80\x80\x80\x80\x80\x80\x80\x80\x80"
               "\x80\x80",
               25, &header),
        PX_PROTOCOL, "\"ops\"");
  OK(decode("\x82\xa3new\x92\xd4\x01\x02\xc4\x01x\xa3seq\x07", 17, &header));
  cr_assert_eq(header.seq, 7);
}

Test(wire, damaged_headers_never_yield_values_out_of_range) {
  px_header header;
  msgpack_sbuffer bytes = encode_sample(&header);
  char *copy = must_alloc(bytes.size, 1);
  dice d = {.seed = 4};
  int n_refused = 0, n_out_of_range = 0;
  for (int trial = 0; trial < 20000; trial++) {
    memcpy(copy, bytes.data, bytes.size);
    for (uint32_t n = 1 + roll(&d, 3); n; n--) {
      const uint32_t at = roll(&d, bytes.size);
      copy[at] = (char)roll(&d, 256);
    }
    n_refused += decode(copy, bytes.size, &header) != PX_OK;
    n_out_of_range += header.n_ops > PX_MAX_OPS || header.type > PX_MSG_ERROR ||
                      header.text[sizeof header.text - 1];
  }
  cr_assert(n_refused > 1000 && n_out_of_range == 0);
  free(copy);
  msgpack_sbuffer_destroy(&bytes);
}
