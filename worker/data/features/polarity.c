/* By a list of words, or by one label's being the other's negation. */
#include "worker/data/features/polarity.h"

#include "actors/base/memory.h"

#include <string.h>
#include <strings.h>

int px_polarity(px_span label) {
  static const char *const pairs[][2] = {
      {"0", "1"},     {"-1", "1"},    {"false", "true"},        {"f", "t"},      {"no", "yes"},
      {"n", "y"},     {"neg", "pos"}, {"negative", "positive"}, {"off", "on"},   {"-", "+"},
      {"nein", "ja"}, {"non", "oui"}, {"falsch", "wahr"},       {"faux", "vrai"}};
  for (size_t i = 0; i < PX_COUNT(pairs); i++)
    for (int side = 0; side < 2; side++)
      if (px_span_is_caseless(label, pairs[i][side])) return side ? 1 : -1;
  return 0;
}

/* no_click or "not clicked" beside click, and <=50K beside >50K. */
static bool negates(const char *label, const char *other) {
  static const char *const prefixes[] = {"not", "non", "no", "un", "dis"};
  if (*label == '<' && *other == '>') return true;
  for (size_t i = 0; i < PX_COUNT(prefixes); i++) {
    if (strncasecmp(label, prefixes[i], strlen(prefixes[i])) != 0) continue;
    const char *rest = label + strlen(prefixes[i]);
    rest += strspn(rest, " _-");
    const size_t common = PX_MIN(strlen(rest), strlen(other));
    if (common > 2 && strncasecmp(rest, other, common) == 0) return true;
  }
  return strcasecmp(label, "none") == 0;
}

int px_polarity_order(const char *first, const char *second) {
  return negates(first, second) - negates(second, first);
}
